// Adds up the rows of timelines, and cuts them to a period.

import { filtersOf } from './state.js';
import { survivors } from './sums.js';

/** @import {Owner} from './owners.js' */
/** @import {Curve, Report, Timeline} from './types.js' */

/** Several nodes' points are at different times, so their sum is taken at this many even ones. */
const EVEN_POINTS = 61;

/** @param {Timeline} timeline */
export function endOf({ times }) {
  return times[times.length - 1];
}

/**
 * How many of the last seconds of a life are shown.
 * @param {URLSearchParams} state
 * @param {number} life
 */
export function periodOf(state, life) {
  const last = Number(state.get('last'));
  return last >= 0.001 && last < life ? last : life;
}

/**
 * The timelines of the nodes that the filter lets through.
 * @param {Report} report
 * @param {URLSearchParams} state
 */
export function timelinesOf(report, state) {
  const only = filtersOf(state).get('node');
  return report.timelines.filter(({ node }) => !only || !node || node === only);
}

/**
 * The rows that have all of the filters' labels.
 * @param {Timeline} timeline
 * @param {URLSearchParams} state
 */
export function rowsOf({ node, rows }, state) {
  const filters = [...filtersOf(state)].filter(([key, value]) => key !== 'node' || value !== node);
  return rows.filter(({ labels }) => filters.every(([key, value]) => labels.some((label) => label[0] === key && label[1] === value)));
}

/**
 * @param {Timeline} timeline
 * @param {{bytes: number[]}[]} rows
 */
export function sumOfRows({ times }, rows) {
  return times.map((_, at) => rows.reduce((sum, row) => sum + row.bytes[at], 0));
}

/**
 * The value on the straight line between the points around a time. Before the first it is 0.
 * @param {number[]} times
 * @param {number[]} bytes
 * @param {number} time
 */
export function bytesAt(times, bytes, time) {
  const next = times.findIndex((it) => it > time);
  if (next <= 0) return next ? bytes[bytes.length - 1] : 0;
  const share = (time - times[next - 1]) / (times[next] - times[next - 1]);
  return bytes[next - 1] + share * (bytes[next] - bytes[next - 1]);
}

/**
 * The part of a line from a time on.
 * @param {number[]} times
 * @param {number[]} bytes
 * @param {number} from
 * @returns {[number, number][]}
 */
export function lineFrom(times, bytes, from) {
  /** @type {[number, number][]} */
  const later = times.flatMap((time, at) => (time > from ? [[time, bytes[at]]] : []));
  return from < times[0] ? later : [[from, bytesAt(times, bytes, from)], ...later];
}

/**
 * What the owners' small curves show, if there is anything. They sum the same nodes as the table does.
 * @param {Report} report
 * @param {URLSearchParams} state
 * @returns {{title: string, seconds: number, hasEnded: boolean, of: (owner: Owner) => Curve} | null}
 */
export function curvesOf(report, state) {
  const timelines = timelinesOf(report, state);
  const nodes = filtersOf(state).has('node') ? 1 : Math.max(1, report.nodes.length);
  if (timelines.length < nodes) {
    const of = (/** @type {Owner} */ owner) => /** @type {Curve} */ (survivors(report, owner.samples).map((bytes, at, all) => [at / (all.length - 1), bytes]));
    return report.span > 0 ? { title: 'Bytes that survive from before each moment', seconds: report.span, hasEnded: false, of } : null;
  }
  const seconds = periodOf(state, Math.max(...timelines.map(endOf)));
  const rows = timelines.map((timeline) => rowsOf(timeline, state));
  /** @type {(owner: Owner) => Curve} */
  const of = ({ key }) => {
    const own = rows.map((all) => all.filter(({ owner }) => owner === key));
    if (!own.some((some) => some.length > 0)) return [];
    const lines = timelines.map((it, at) => ({ times: it.times, bytes: sumOfRows(it, own[at]), from: endOf(it) - seconds }));
    const [{ times, bytes, from }] = lines;
    if (lines.length === 1) return lineFrom(times, bytes, from).map(([time, value]) => [(time - from) / seconds, value]);
    const shares = Array.from({ length: EVEN_POINTS }, (_, at) => at / (EVEN_POINTS - 1));
    const known = shares.filter((share) => lines.some((it) => it.from + share * seconds >= it.times[0]));
    return known.map((share) => [share, lines.reduce((sum, it) => sum + bytesAt(it.times, it.bytes, it.from + share * seconds), 0)]);
  };
  return { title: 'Live bytes over time', seconds, hasEnded: timelines.every((it) => it.hasEnded), of };
}
