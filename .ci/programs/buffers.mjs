// Compresses and hashes copies of a text, whose buffers are in native memory.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { argv, stdout } from "node:process";
import { deflateSync, inflateSync } from "node:zlib";

const copies = [1, 2, 3, 4].map(() => readFileSync(argv[2]));
const packed = deflateSync(copies[0], { level: 1, chunkSize: 1 << 24 });
copies.push(inflateSync(packed, { chunkSize: 1 << 24 }));
const hash = createHash("sha1");
copies.forEach((copy) => hash.update(copy));
stdout.write(`${hash.digest("hex")} ${new Set(copies[0].toString("latin1", 0, 1 << 20).split(" ")).size}\n`);
