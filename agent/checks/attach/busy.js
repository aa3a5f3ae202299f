// Allocates on the event loop and in the pool of threads, and counts its rounds in the file.
const fs = require("node:fs");
const zlib = require("node:zlib");

const counts = fs.openSync(process.argv[2], "r+");
const count = new BigUint64Array(1);

function round() {
    const text = JSON.stringify(Array.from({ length: 500 }, (_, id) => ({ id, at: Math.random() })));
    zlib.deflate(text, (error, packed) => {
        if (error || zlib.inflateSync(packed).toString() !== text) process.abort();
        count[0]++;
        fs.writeSync(counts, count, 0, 8, 8);
        setTimeout(round, 5);
    });
}
round();
