// ioredis and a rate limiter built on it, with their default options, against the cache at the port given as the argument.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { after, test } = require("node:test");
const Redis = require("ioredis");
const { RateLimiterRedis } = require("rate-limiter-flexible");

const [redis, subscriber] = [0, 1].map(() => new Redis(Number(process.argv[2]), "127.0.0.1"));
after(() => Promise.all([redis.quit(), subscriber.quit()]));

test("a transaction gives each reply or error", async () => {
  const replies = await redis.multi().set("k", "v").incr("k").getBuffer("k").exec();
  assert.deepEqual(replies.map(([error, value]) => error?.name ?? value), ["OK", "ReplyError", Buffer.from("v")]);
});

test("a defined command runs as a script", async () => {
  redis.defineCommand("field", { numberOfKeys: 0, lua: "return cjson.decode(ARGV[1]).a" });
  assert.equal(await redis.field('{"a": 7}'), 7);
});

test("a subscriber gets messages", async () => {
  await subscriber.subscribe("news");
  const [message] = await Promise.all([once(subscriber, "message"), redis.publish("news", "hello")]);
  assert.deepEqual(message, ["news", "hello"]);
});

test("a rate limiter admits exactly its quota", async () => {
  const limiter = new RateLimiterRedis({ storeClient: redis, points: 10, duration: 600 });
  const outcomes = await Promise.allSettled(Array.from({ length: 50 }, () => limiter.consume("user")));
  assert.equal(outcomes.filter(({ status }) => status === "fulfilled").length, 10);
});
