// Holds 400 MiB in V8's heap, for two seconds.
const held = Array.from({ length: 5000 }, (_, n) => new Array(10000).fill(n + 0.5));
setTimeout(() => held.length, 2000);
