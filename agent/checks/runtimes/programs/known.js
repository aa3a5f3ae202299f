// A heap of known make-up. Each function whose first line is marked `holds` keeps 16 MiB.
'use strict';

const { Worker, isMainThread } = require('node:worker_threads');

const SIZE = 16 << 20;
/** @type {unknown[]} */
const kept = [];
// Once `main` has returned, nothing else would keep the collector of garbage from it.
Object.assign(globalThis, { kept });

function interpreted() { // holds interpreted
  kept.push(Buffer.alloc(SIZE));
}

/** @param {number} size */
function optimised(size) { // holds optimised
  return new Uint8Array(size);
}

function withAddon() { // holds withAddon
  const addon = { exports: () => {} };
  process.dlopen(addon, `${process.cwd()}/native.so`);
  addon.exports();
}

async function afterAwait() { // holds afterAwait
  await new Promise((resolve) => setTimeout(resolve));
  kept.push(Buffer.alloc(SIZE));
}

function inWorker() { // holds inWorker
  kept.push(Buffer.alloc(SIZE));
  // What is live now is what the profile is to show.
  process.kill(process.pid, 'SIGKILL');
}

async function main() {
  interpreted();
  for (let round = 0; round < 1e6; round++) {
    optimised(1);
  }
  kept.push(optimised(SIZE));
  withAddon();
  await afterAwait();
  console.log(process.pid);
  kept.push(new Worker(__filename));
}

if (isMainThread) {
  main();
} else {
  inWorker();
}
