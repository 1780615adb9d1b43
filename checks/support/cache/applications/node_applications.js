// BullMQ, socket.io's streams adapter and node-redis's client-side cache, against the cache at the port given as the argument.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { createServer } = require("node:http");
const { test } = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");
const { createAdapter } = require("@socket.io/redis-streams-adapter");
const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");
const { createClient } = require("redis");
const { Server } = require("socket.io");
const { io: connect } = require("socket.io-client");

const connection = { host: "127.0.0.1", port: Number(process.argv[2]) };
const options = { timeout: 120_000 };

/** Gives `object`, and has it closed when the test ends. */
function closing(context, object) {
  context.after(() => object.close());
  return object;
}

async function until(holds) {
  while (!(await holds())) await sleep(10);
}

test("BullMQ runs every job once, by priority, and retries and delays", options, async (context) => {
  const [queue, events] = [Queue, QueueEvents].map((Kind) => closing(context, new Kind("jobs", { connection })));
  await events.waitUntilReady();
  const ranked = await queue.addBulk([3, 1, 2].map((priority) => ({ name: "ranked", data: priority, opts: { priority } })));
  const flaky = await queue.add("flaky", 0, { attempts: 3, backoff: 20 });
  const delayed = await queue.add("delayed", 7, { delay: 100 });
  await queue.addBulk(Array.from({ length: 300 }, (_, data) => ({ name: "plain", data })));
  const seen = [];
  const work = async (job) => {
    seen.push(`${job.name} ${job.data}`);
    if (job.name === "flaky" && job.attemptsMade < 2) throw new Error("not yet");
    return job.data * 2;
  };
  closing(context, new Worker("jobs", work, { connection }));
  assert.deepEqual(await Promise.all([flaky, delayed, ...ranked].map((job) => job.waitUntilFinished(events))), [0, 14, 6, 2, 4]);
  assert.deepEqual(seen.filter((it) => it.startsWith("ranked")), ["ranked 1", "ranked 2", "ranked 3"]);
  assert.deepEqual([seen.length, new Set(seen).size], [307, 305]);
  assert.deepEqual(await queue.getJobCounts("completed", "failed", "active"), { completed: 305, failed: 0, active: 0 });
  assert.equal((await queue.getWorkers()).length, 1);
});

test("a BullMQ flow gives its parent the children's results", options, async (context) => {
  const events = closing(context, new QueueEvents("flow", { connection }));
  await events.waitUntilReady();
  const sum = async (job) => Object.values(await job.getChildrenValues()).reduce((total, it) => total + it, job.data.own);
  closing(context, new Worker("flow", sum, { connection, concurrency: 4 }));
  const step = (own, children) => ({ name: "step", queueName: "flow", data: { own }, children });
  const { job } = await closing(context, new FlowProducer({ connection })).add(step(1, [step(10), step(100, [step(1000)])]));
  assert.equal(await job.waitUntilFinished(events), 1111);
});

test("socket.io reaches the clients of another server through a stream", options, async (context) => {
  const [first, second] = await Promise.all([0, 1].map(async () => {
    const [redis, http] = [await createClient({ socket: connection }).connect(), createServer()];
    await once(http.listen(0, "127.0.0.1"), "listening");
    const server = new Server(http, { adapter: createAdapter(redis) });
    context.after(() => server.close().then(() => redis.destroy()));
    return server;
  }));
  const client = closing(context, connect(`http://127.0.0.1:${second.httpServer.address().port}`));
  const heard = [];
  client.on("count", (number) => heard.push(number));
  await until(() => first.fetchSockets().then((sockets) => sockets.length === 1, () => false));
  const sent = Array.from({ length: 200 }, (_, number) => number);
  sent.forEach((number) => first.emit("count", number));
  await until(() => heard.length >= sent.length);
  assert.deepEqual(heard, sent);
});

test("node-redis answers from its own cache until the key changes", options, async (context) => {
  const writer = closing(context, await createClient({ socket: connection }).connect());
  const reader = closing(context, await createClient({ socket: connection, RESP: 3, clientSideCache: {} }).connect());
  await writer.set("cached", "old");
  assert.deepEqual([await reader.get("cached"), await reader.get("cached")], ["old", "old"]);
  assert.equal(reader.clientSideCache.stats().hitCount, 1);
  await writer.set("cached", "new", { PX: 60_000 });
  await until(async () => (await reader.get("cached")) === "new");
  await writer.pExpire("cached", 1);
  await until(async () => (await reader.get("cached")) === null);
});
