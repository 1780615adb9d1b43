// A back end for the proxy's checks. Given a URL, it is a WebSocket client that prints the first two messages.
const { createHash } = require("node:crypto");
const { createServer } = require("node:http");
const { buffer } = require("node:stream/consumers");

const routes = {
  "/from": ({ headers }, response) => response.end(`${headers["x-forwarded-for"]} ${headers["x-forwarded-proto"]}`),
  "/encode": async (request, response) => response.end((await buffer(request)).toString("base64")),
  "/events": (_, response) => response.write("data: first\n\n"),
  "/reset": (request) => request.socket.resetAndDestroy(),
  "/silent": () => {},
};

/** Greets in the same packet as the handshake, then echoes one short text frame. */
function acceptWebSocket(request, socket) {
  const frame = (text) => Buffer.from([0x81, text.length, ...text]);
  const key = request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
  const accept = createHash("sha1").update(key).digest("base64");
  const fields = `Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: ${accept}`;
  const head = `HTTP/1.1 101 Switching Protocols\r\n${fields}\r\n\r\n`;
  socket.write(Buffer.concat([Buffer.from(head), frame(Buffer.from("welcome"))]));
  socket.once("data", (masked) => socket.end(frame(masked.subarray(6).map((byte, at) => byte ^ masked[2 + (at % 4)]))));
}

if (process.argv[2]) {
  const [socket, messages] = [new WebSocket(process.argv[2]), []];
  socket.onopen = () => socket.send("echoed");
  socket.onmessage = ({ data }) => messages.push(data);
  socket.onclose = () => console.log(messages.join(" "));
} else {
  const server = createServer((request, response) => routes[request.url](request, response));
  server.on("upgrade", acceptWebSocket);
  server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
}
