// Node's side of callbacks.rs: prints the median nanoseconds a callback for the case named by the argument.
'use strict';
const { spawn } = require('node:child_process');

const [name, count, rounds] = [process.argv[2], Number(process.argv[3]), Number(process.argv[4])];

/** @type {Record<string, (done: () => void) => void>} */
const cases = {
  'Timers, set and fired'(done) {
    for (let n = 0; n < count; n++) setTimeout(done, 1 + (n % 10));
  },
  'Timers, set and cancelled'(done) {
    const timers = Array.from({ length: count }, (_, n) => setTimeout(done, 1000 + (n % 10_000)));
    for (const timer of timers) {
      clearTimeout(timer);
      done();
    }
  },
  'Immediates, all at once'(done) {
    for (let n = 0; n < count; n++) setImmediate(done);
  },
  'Immediates, one a turn': (done) => chain(setImmediate, done),
  'Ticks, one after another': (done) => chain(process.nextTick, done),
  'Children, one after another'(done) {
    const start = (step) => spawn('/bin/true', { stdio: 'inherit' }).on('exit', step);
    chain(start, done);
  },
};

/** @type {(queue: (step: () => void) => void, done: () => void) => void} */
function chain(queue, done) {
  let left = count;
  const step = () => {
    done();
    if (--left > 0) queue(step);
  };
  queue(step);
}

(async () => {
  const times = [];
  for (let round = 0; round < rounds; round++) {
    const start = process.hrtime.bigint();
    let left = count;
    await new Promise((resolve) => cases[name](() => --left === 0 && resolve()));
    times.push(Number(process.hrtime.bigint() - start) / count);
  }
  console.log(times.sort((a, b) => a - b)[rounds >> 1]);
})();
