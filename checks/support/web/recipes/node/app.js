// An Express application with a private page, a long page and a WebSocket.
const express = require("express");
const { WebSocketServer } = require("ws");

const app = express().set("trust proxy", "loopback");
app.get("/admin", (_, response) => response.send("private"));
app.get("/long", (_, response) => response.send("text ".repeat(50_000)));
app.all("/{*path}", (request, response) => response.send(`${process.env.PORT} ${request.protocol} ${request.ip}`));
const server = app.listen(process.env.PORT, "127.0.0.1");
new WebSocketServer({ server }).on("connection", (peer) => peer.on("message", (text) => peer.send(`${text}`.toUpperCase())));
