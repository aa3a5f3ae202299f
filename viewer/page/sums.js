// Adds up samples. Which owner a sample has, and what counts as noise, comes with the report.

/** @import {Report, Sum} from './types.js' */

/**
 * @template K
 * @typedef {Sum & {key: K, samples: number[]}} Group
 */

/**
 * The samples that have all of these labels.
 * @param {Report} report
 * @param {Map<string, string>} filters
 */
export function filtered(report, filters) {
  const passes = report.labels.map((labels) => labels.filter(([key, value]) => filters.get(key) === value).length === filters.size);
  return [...report.samples.labels.keys()].filter((at) => passes[report.samples.labels[at]]);
}

/**
 * @param {Report} report
 * @param {number[]} samples
 * @returns {Sum}
 */
export function sumOf(report, samples) {
  const sum = { value: 0, variance: 0 };
  for (const at of samples) {
    sum.value += report.samples.value[at];
    sum.variance += report.samples.error[at] ** 2;
  }
  return sum;
}

/**
 * @param {Report} report
 * @param {Sum} sum
 */
export function isNoise(report, sum) {
  return report.isDiff && Math.abs(sum.value) <= report.noise * Math.sqrt(sum.variance);
}

/**
 * The samples by key, the largest group first and noise last.
 * @template K
 * @param {Report} report
 * @param {number[]} samples
 * @param {(sample: number) => K} keyOf
 * @returns {Group<K>[]}
 */
export function grouped(report, samples, keyOf) {
  /** @type {Map<K, number[]>} */
  const groups = new Map();
  for (const at of samples) {
    const key = keyOf(at);
    const group = groups.get(key);
    if (group) group.push(at);
    else groups.set(key, [at]);
  }
  return [...groups]
    .map(([key, members]) => ({ key, samples: members, ...sumOf(report, members) }))
    .filter((group) => group.value !== 0)
    .sort((a, b) => Number(isNoise(report, a)) - Number(isNoise(report, b)) || Math.abs(b.value) - Math.abs(a.value));
}

/**
 * The samples by their value for a label, where '' is none.
 * @param {Report} report
 * @param {number[]} samples
 * @param {string} key
 */
export function byLabel(report, samples, key) {
  const values = report.labels.map((labels) => labels.find((label) => label[0] === key)?.[1] ?? '');
  return grouped(report, samples, (at) => values[report.samples.labels[at]]);
}

/**
 * The keys of all labels, with those that name a place first.
 * @param {Report} report
 */
export function labelKeys(report) {
  const keys = new Set(report.labels.flat().map(([key]) => key));
  return [...new Set([...['node', 'process', 'pid'].filter((key) => keys.has(key)), ...[...keys].sort()])];
}

/**
 * The bytes that survive from before each of some even times, up to the present.
 * @param {Report} report
 * @param {number[]} samples
 */
export function survivors(report, samples) {
  const curve = new Array(61).fill(0);
  for (const at of samples) {
    const born = 1 - report.samples.age[at] / 1000 / report.span;
    curve[Math.max(1, Math.ceil(born * (curve.length - 1)))] += report.samples.value[at];
  }
  for (let at = 1; at < curve.length; at++) curve[at] += curve[at - 1];
  return curve;
}
