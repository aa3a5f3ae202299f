// What grows, in words.

import { filtersOf } from './state.js';
import { duration, rate } from './units.js';

/** @import {Growing, Growth, Node, Report} from './types.js' */

/**
 * What is known of the growth of the nodes that the filter lets through.
 * @param {Report} report
 * @param {URLSearchParams} state
 * @returns {Growth[]}
 */
export function growthsOf(report, state) {
  const only = filtersOf(state).get('node');
  return [...report.nodes, ...report.growth].filter(({ node }) => !only || !node || node === only);
}

/**
 * `+5.0 MiB/s for 20 s`
 * @param {Report} report
 * @param {Growing[]} found At least one.
 */
export function paceOf(report, found) {
  const since = Math.min(...found.map((it) => it.since));
  const speed = found.reduce((sum, it) => sum + it.bytes_per_second, 0);
  return `${rate(speed)} for ${duration((report.time ?? since) - since)}${found.every((it) => it.in_steps) ? ', in steps' : ''}`;
}

/**
 * How an owner grows on some nodes, if `why` has found that it does.
 * @param {Report} report
 * @param {Growth[]} nodes
 * @param {number} frame
 */
export function growthOf(report, nodes, frame) {
  const found = nodes.flatMap(({ growing }) => (growing ?? []).filter((it) => it.owner === report.frames.name[frame]));
  return found.length > 0 ? `▲ ${paceOf(report, found)}` : null;
}

/**
 * A few words for a fleet's row, and whether they are an alarm.
 * @param {Node} node
 * @returns {[string, boolean]}
 */
export function growthInBrief({ growing, growing_outside: outside, is_steady: isSteady, wait_seconds: wait }) {
  const [first] = growing ?? [];
  if (outside && outside.bytes_per_second > (first?.bytes_per_second ?? 0)) return [`▲ ${rate(outside.bytes_per_second)} with no owner`, true];
  if (first) return [`▲ ${rate(first.bytes_per_second)}`, true];
  if (wait !== null) return ['too early to tell', false];
  return [isSteady ? 'steady' : 'growth not all known', false];
}
