// Parses, changes and compresses JSON documents that arrive in Buffers, and keeps the latest few.
'use strict';

const { deflateSync } = require('node:zlib');

/** @typedef {{ id: number, lines: { item: string, price: number }[], total?: number }} Order */

/** @type {Order[]} */
const sample = Array.from({ length: 500 }, (_, id) => ({
  id,
  lines: Array.from({ length: 8 }, (_, n) => ({ item: `item ${n}`, price: n / 4 })),
}));
const text = JSON.stringify(sample);
/** @type {unknown[]} */
const recent = [];
for (let round = 0; round < 1500; round++) {
  /** @type {Order[]} */
  const orders = JSON.parse(Buffer.from(text).toString());
  for (const order of orders) {
    order.total = order.lines.reduce((sum, line) => sum + line.price, 0);
  }
  recent[round % 20] = deflateSync(Buffer.from(JSON.stringify(orders)), { level: 1 });
}
