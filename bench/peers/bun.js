// `bun bun.js PORT`: Bun's server, which is built on uWebSockets. The route is a static one, so no script runs for it.
// A WebSocket's messages are echoed, and compressed if its client has offered that.
Bun.serve({
  hostname: "127.0.0.1",
  port: Number(process.argv[2]),
  routes: { "/plaintext": new Response("Hello, World!") },
  fetch: (request, server) => void server.upgrade(request, { data: request.headers.has("sec-websocket-extensions") }),
  websocket: { perMessageDeflate: true, message: (socket, message) => void socket.send(message, socket.data) },
});
