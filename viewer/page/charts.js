// The small pictures: a bar with its error, and a curve. Text beside each gives its figures.

import { html, svg } from './dom.js';
import { isNoise } from './sums.js';

/** @import {Curve, Report, Sum} from './types.js' */

/** The colour and the legend's words for each kind of frame, in the order of `profile/src/analyses/owner/languages.rs`. */
export const KINDS = [
  ['own', 'Own code'],
  ['dependency', 'Dependency'],
  ['runtime', 'Runtime and allocator'],
  ['python', 'Python'],
  ['python-library', 'Python library'],
  ['java', 'Java'],
  ['java-library', 'Java library'],
  ['javascript', 'JavaScript'],
  ['javascript-library', 'JavaScript library'],
];

export const CHANGES = [
  ['grew', 'Grew'],
  ['shrank', 'Shrank'],
  ['noise', 'Within the noise of sampling'],
];

/**
 * The name of the colour for a sum, which is a frame's or, with -1, no frame's.
 * @param {Report} report
 * @param {Sum} sum
 * @param {number} frame
 */
export function colourOf(report, sum, frame) {
  if (!report.isDiff) return frame < 0 ? 'runtime' : KINDS[report.frames.kind[frame]][0];
  if (isNoise(report, sum)) return 'noise';
  return sum.value > 0 ? 'grew' : 'shrank';
}

/**
 * @param {Sum} sum
 * @param {number} longest What would fill the width.
 * @param {string} colour
 */
export function errorBar(sum, longest, colour) {
  const [value, error] = [Math.abs(sum.value), Math.sqrt(sum.variance)];
  const x = (/** @type {number} */ bytes) => Math.min(100, Math.max(0, (100 * bytes) / longest));
  const [low, high] = [x(value - error), x(value + error)];
  return svg(
    'svg',
    { class: 'bar', viewBox: '0 0 100 12', preserveAspectRatio: 'none', 'aria-hidden': 'true' },
    svg('rect', { width: x(value), height: 12, fill: `var(--${colour})` }),
    error > 0 && svg('path', { d: `M${low} 3v6m0-3H${high}m0-3v6` }),
  );
}

/**
 * @param {Curve} points
 * @param {boolean} isGrowing
 */
export function curve(points, isGrowing) {
  if (points.length === 0) return html('div', { class: 'curve' });
  const top = Math.max(1, ...points.map((point) => point[1]));
  const line = points.map(([share, bytes]) => `${100 * share} ${29 - (28 * bytes) / top}`).join('L');
  const picture = svg(
    'svg',
    { viewBox: '0 0 100 30', preserveAspectRatio: 'none', 'aria-hidden': 'true' },
    svg('path', { class: 'area', d: `M${100 * points[0][0]} 30L${line}V30z` }),
    svg('path', { d: `M${line}` }),
  );
  return html('div', { class: isGrowing ? 'curve growing' : 'curve' }, picture);
}
