// The twins of the programs in mod.rs. With no argument, runs each and compares its order with orders.txt.
'use strict';
const { execFileSync } = require('node:child_process');
const { readFileSync } = require('node:fs');
const net = require('node:net');
const { setTimeout: sleep } = require('node:timers/promises');

const order = [];
const note = (word) => order.push(word);
const say = (word) => () => note(word);
const block = (millis) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, millis);

/** @param {(socket: net.Socket) => void} callback */
function onData(callback) {
  const server = net.createServer((peer) => peer.end('x')).listen(0, '127.0.0.1', () => {
    const socket = net.connect(server.address().port, '127.0.0.1').once('data', () => {
      server.close();
      note('data');
      callback(socket);
    });
  });
}

const programs = {
  tick_before_immediate() {
    setImmediate(say('immediate'));
    process.nextTick(say('tick'));
    note('main');
  },
  nested_ticks_drain_first() {
    setImmediate(say('immediate'));
    process.nextTick(() => {
      note('tick1');
      process.nextTick(say('nested'));
    });
    process.nextTick(say('tick2'));
  },
  tick_between_timers() {
    setTimeout(() => {
      note('timer1');
      process.nextTick(say('tick'));
    }, 5);
    setTimeout(say('timer2'), 5);
    block(10);
  },
  tick_between_immediates() {
    setImmediate(() => {
      note('immediate1');
      process.nextTick(say('tick'));
    });
    setImmediate(say('immediate2'));
  },
  nested_immediate_waits_a_turn() {
    setImmediate(() => {
      note('first');
      setImmediate(say('nested'));
      setTimeout(say('timer'), 1);
      block(5);
    });
    setImmediate(say('second'));
  },
  timers_by_deadline_then_start() {
    for (const word of ['300', '100a', '200', '100b']) setTimeout(say(word), parseInt(word));
  },
  immediate_beats_timer_after_io() {
    onData(() => {
      setTimeout(say('timer'), 0);
      setImmediate(say('immediate'));
      process.nextTick(say('tick'));
      block(5);
    });
  },
  immediate_beats_timer_in_timer() {
    setTimeout(() => {
      note('outer');
      setTimeout(say('inner'), 0);
      setImmediate(say('immediate'));
    }, 1);
  },
  cancelled_when_due() {
    setTimeout(() => {
      note('timer1');
      clearTimeout(timer);
    }, 1);
    const timer = setTimeout(say('timer2'), 1);
    setTimeout(say('timer3'), 1);
    setImmediate(() => {
      note('immediate1');
      clearImmediate(immediate);
    });
    const immediate = setImmediate(say('immediate2'));
    setImmediate(say('immediate3'));
    block(5);
  },
  interval_cancels_itself() {
    const interval = setInterval(() => note(`run${order.length + 1}`) === 3 && clearInterval(interval), 1);
  },
  unreferenced_timer_fires_only_while_alive() {
    setTimeout(say('unreferenced'), 1).unref();
    setTimeout(say('never'), 600_000).unref();
    setTimeout(say('referenced'), 20);
  },
  close_after_immediate() {
    onData((socket) => {
      socket.on('close', say('close')).destroy();
      setImmediate(say('immediate'));
    });
  },
  task_beside_callbacks() {
    setImmediate(say('immediate'));
    setTimeout(say('timer'), 1);
    Promise.resolve().then(say('task'));
    process.nextTick(say('tick'));
    note('main');
    block(5);
  },
  sleeper_beside_timer() {
    sleep(5).then(say('sleeper'));
    setTimeout(say('timer'), 5);
    block(10);
  },
  zero_delay_after_one() {
    setTimeout(say('one'), 1);
    setTimeout(say('zero'), 0);
  },
  missed_intervals() {
    const interval = setInterval(() => note(`run${order.length + 1}`), 200);
    setTimeout(() => {
      note('later');
      clearInterval(interval);
    }, 790);
    block(450);
  },
};

if (process.argv[2]) {
  process.on('exit', () => console.log(order.join(' ')));
  programs[process.argv[2]]();
} else {
  const lines = readFileSync(`${__dirname}/orders.txt`, 'utf8').split('\n');
  for (const name of Object.keys(programs)) {
    const seen = execFileSync(process.execPath, [__filename, name], { encoding: 'utf8' }).trim();
    const agrees = lines.includes(`${name}: ${seen}`) || lines.includes(`${name} (node): ${seen}`);
    console.log(`${agrees ? 'ok' : 'NOT AS RECORDED'} ${name}: ${seen}`);
    if (!agrees) process.exitCode = 1;
  }
}
