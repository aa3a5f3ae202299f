// Round sizes and times for the axes of a chart.

/** @typedef {[number, string]} Tick A value and its text. */

/** @type {[number, string, number[]][]} A unit's seconds, its name, and its round multiples. */
const TIME_STEPS = [
  [0.001, 'ms', [1, 2, 5, 10, 20, 50]],
  [1, 's', [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30]],
  [60, 'min', [1, 2, 5, 10, 15, 30]],
  [3600, 'h', [1, 2, 3, 6, 12]],
  [86400, 'd', [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 10000]],
];

/**
 * @param {number} step
 * @param {number} count
 */
function multiples(step, count) {
  return Array.from({ length: count + 1 }, (_, at) => Number((at * step).toFixed(3)));
}

/**
 * From 0 to the first at or above `highest`, in at most five steps and one unit.
 * @param {number} highest
 * @returns {Tick[]}
 */
export function sizeTicks(highest) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'];
  const power = Math.floor(Math.log2(Math.max(1, highest)) / 10);
  const top = Math.max(5, highest) / 1024 ** power;
  const step = [0.25, 0.5, 1, 2, 5, 10, 20, 25, 50, 100, 200].find((it) => top <= 5 * it) ?? 250;
  return multiples(step, Math.ceil(top / step)).map((it) => [it * 1024 ** power, it ? `${it} ${units[power]}` : '0']);
}

/**
 * From 0 up to `seconds`, in at most so many `steps` and one unit.
 * @param {number} seconds
 * @param {number} steps
 * @returns {Tick[]}
 */
export function timeTicks(seconds, steps) {
  const all = TIME_STEPS.flatMap(([unit, name, rounds]) => rounds.map((step) => ({ unit, name, step })));
  const { unit, name, step } = all.find((it) => seconds <= steps * it.unit * it.step) ?? all[all.length - 1];
  return multiples(step, Math.floor(seconds / unit / step + 1e-6)).map((it) => [it * unit, it ? `${it} ${name}` : '0']);
}
