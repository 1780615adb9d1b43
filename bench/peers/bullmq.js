// Moves jobs through BullMQ, from being added to being done. The arguments are the cache's port and the number of jobs.
const { Queue, Worker } = require("bullmq");

const [port, total] = process.argv.slice(2).map(Number);
const connection = { host: "127.0.0.1", port };

async function main() {
  const queue = new Queue("load", { connection, defaultJobOptions: { removeOnComplete: 1000 } });
  const worker = new Worker("load", async (job) => ({ sent: job.data.to }), { connection, concurrency: 50 });
  let completed = 0;
  const finished = new Promise((resolve, reject) => {
    worker.on("completed", () => ++completed === total && resolve()).on("failed", (_, error) => reject(error)).on("error", reject);
  });
  const job = (number) => ({ name: "mail", data: { to: `user${number}@example.org`, subject: "Welcome", number } });
  for (let added = 0; added < total; added += 100) {
    await queue.addBulk(Array.from({ length: Math.min(100, total - added) }, (_, index) => job(added + index)));
  }
  await finished;
  await Promise.all([worker.close(), queue.close()]);
}

main();
