// Node's side of services.rs. It prints one number: the nanoseconds that a read or a send takes, or a server's port.
const dgram = require("node:dgram");
const fs = require("node:fs");
const net = require("node:net");

const READERS = 64;
const ROUND_MS = 200;

/** @type {(fd: number, length: number) => Promise<number>} The nanoseconds that a read takes. */
async function timeReads(fd, length) {
  const [blocks, began] = [fs.fstatSync(fd).size / length, performance.now()];
  let reads = 0;
  const reader = (finish) => {
    const buffer = Buffer.alloc(length);
    const next = () => {
      if (performance.now() - began > ROUND_MS) return finish();
      reads += 1;
      fs.read(fd, buffer, 0, length, Math.floor(Math.random() * blocks) * length, next);
    };
    next();
  };
  await Promise.all(Array.from({ length: READERS }, () => new Promise(reader)));
  return ((performance.now() - began) * 1e6) / reads;
}

const [job, path, length] = process.argv.slice(2);
const print = (number) => console.log(String(number));
if (job === "file") {
  const fd = fs.openSync(path);
  // The first round warms up the compiler.
  timeReads(fd, Number(length)).then(() => timeReads(fd, Number(length))).then(print);
} else if (job === "bulk") {
  const [socket, datagram, began] = [dgram.createSocket("udp4"), Buffer.alloc(1200), performance.now()];
  const send = (sent) => {
    const elapsed = performance.now() - began;
    if (elapsed > ROUND_MS) return socket.close(() => print((elapsed * 1e6) / sent));
    socket.send(datagram, Number(process.argv[3]), "127.0.0.1", () => send(sent + 1));
  };
  send(0);
} else if (job === "udp") {
  const socket = dgram.createSocket("udp4", (bytes, sender) => socket.send(bytes, sender.port, sender.address));
  socket.bind(0, "127.0.0.1", () => print(socket.address().port));
} else {
  const server = net.createServer((socket) => socket.on("error", () => {}).pipe(socket));
  server.listen(0, "127.0.0.1", () => print(server.address().port));
}
