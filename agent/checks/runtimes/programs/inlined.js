// Hot functions, which V8 inlines. Each that makes buffers keeps 16 MiB.
'use strict';

const { Worker, isMainThread } = require('node:worker_threads');

const ROUNDS = 1 << 16;
const SIZE = 256;
/** @type {unknown[]} */
const kept = [];
Object.assign(globalThis, { kept });

function receipt() {
  return new ArrayBuffer(SIZE);
}

function größe() {
  return new ArrayBuffer(SIZE);
}

function inLibrary() {
  return Buffer.allocUnsafeSlow(SIZE);
}

function inWorker() {
  return new ArrayBuffer(SIZE);
}

function checkOut() {
  kept.push(receipt(), größe());
}

function serve() {
  for (let round = 0; round < ROUNDS; round++) {
    checkOut();
    kept.push(new ArrayBuffer(SIZE), inLibrary());
  }
}

if (isMainThread) {
  serve();
  kept.push(new Worker(__filename));
} else {
  for (let round = 0; round < ROUNDS; round++) {
    kept.push(inWorker());
  }
  process.kill(process.pid, 'SIGKILL');
}
