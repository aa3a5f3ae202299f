// The chosen owner: its lines, callers, labels, sizes, ages and curve.

import { colourOf, curve, errorBar } from './charts.js';
import { breakable, button, fill, html } from './dom.js';
import { growthOf, growthsOf } from './growth.js';
import { curvesOf } from './history.js';
import { callsOf, shortName } from './owners.js';
import { settings, viewOf } from './source.js';
import { change, filterBy, linkTo } from './state.js';
import { byLabel, grouped, labelKeys } from './sums.js';
import { amount, duration, place, size } from './units.js';

/** @import {Child} from './dom.js' */
/** @import {Owner} from './owners.js' */
/** @import {Group} from './sums.js' */
/** @import {Call, Report} from './types.js' */

const LISTED = 6;
const CALLERS_IN_A_PATH = 5;
/** The limits of the classes of sizes, in bytes, and of ages, in seconds. */
const SIZE_LIMITS = [64, 512, 4096, 65536, 2 ** 20];
const AGE_LIMITS = [1, 10, 60, 600, 3600, 86400];

/**
 * A heading over rows with bars.
 * @template K
 * @param {Report} report
 * @param {Owner} owner
 * @param {string} title
 * @param {Group<K>[]} groups
 * @param {(key: K) => Child[]} describe
 */
function breakdown(report, owner, title, groups, describe) {
  const longest = Math.max(...groups.slice(0, LISTED + 1).map((it) => Math.abs(it.value) + Math.sqrt(it.variance)));
  const row = (/** @type {Group<K>} */ group) =>
    html(
      'tr',
      {},
      html('th', { scope: 'row' }, ...describe(group.key)),
      html('td', { class: 'number' }, amount(group, report.isDiff)[0]),
      html('td', { class: 'chart' }, errorBar(group, longest, colourOf(report, group, owner.key))),
    );
  const shown = groups.length > LISTED + 1 ? groups.slice(0, LISTED) : groups;
  const rest = groups.length - shown.length;
  return [html('h4', {}, title), html('table', {}, html('tbody', {}, ...shown.map(row))), rest > 0 && html('small', {}, `and ${rest} more`)];
}

/**
 * The same for a quantity in classes, in their own order.
 * @param {Report} report
 * @param {Owner} owner
 * @param {string} title
 * @param {number[]} limits
 * @param {(sample: number) => number} measure
 * @param {(limit: number) => string} say
 */
function histogram(report, owner, title, limits, measure, say) {
  const classes = grouped(report, owner.samples, (at) => limits.filter((limit) => measure(at) > limit).length);
  const word = (/** @type {number} */ at) => say(limits[at]).replace('.0', '');
  const describe = (/** @type {number} */ at) => {
    if (at === limits.length) return [`over ${word(at - 1)}`];
    return [at === 0 ? `up to ${word(0)}` : `${word(at - 1)} to ${word(at)}`];
  };
  return breakdown(report, owner, title, classes.sort((a, b) => a.key - b.key), describe);
}

/**
 * @param {Report} report
 * @param {Call} call
 */
function describeCall(report, [, via, file, line]) {
  const text = report.sources[file]?.[line];
  return [
    file && html('span', { title: file }, place(file, line)),
    text && html('code', { class: 'source' }, text.trim()),
    html(file ? 'small' : 'span', {}, via ? `via ${via}` : 'by malloc, or through the standard library'),
  ];
}

/**
 * The frames of an owner's nearest callers, with commas between them. Recursion shows once.
 * @param {Report} report
 * @param {number} leaf
 */
function callersFrom({ tree }, leaf) {
  const frames = new Set([tree.frame[leaf]]);
  for (let node = tree.parent[leaf]; node && frames.size <= CALLERS_IN_A_PATH; node = tree.parent[node]) frames.add(tree.frame[node]);
  return [...frames].slice(1).join();
}

/**
 * @param {Report} report
 * @param {string} frames
 */
function describeCallers(report, frames) {
  if (!frames) return ['nothing: its thread starts here'];
  const [nearest, ...others] = frames.split(',').map((frame) => shortName(report, Number(frame)));
  return [html('code', {}, ...breakable(nearest)), ...others.map((name) => html('small', { title: name }, `← ${name}`))];
}

/**
 * @param {Report} report
 * @param {URLSearchParams} state
 * @param {Owner} owner
 * @param {boolean} isGrowing
 */
function ownCurve(report, state, owner, isGrowing) {
  const curves = curvesOf(report, state);
  const points = curves?.of(owner) ?? [];
  if (!curves || points.length === 0) return [];
  const ends = curves.hasEnded ? [`${duration(curves.seconds)} before the end`, 'end'] : [`${duration(curves.seconds)} ago`, 'now'];
  return [
    html('h4', {}, `${curves.title}, up to ${size(Math.max(...points.map((point) => point[1])))}`),
    curve(points, isGrowing),
    html('div', { class: 'title quiet' }, ...ends.map((text) => html('small', {}, text))),
  ];
}

/**
 * @param {Report} report
 * @param {URLSearchParams} state
 * @param {Owner | undefined} owner
 */
export function showOwner(report, state, owner) {
  if (!owner) return fill('owner');
  const { samples } = report;
  const [calls, growth] = [callsOf(report, owner), growthOf(report, growthsOf(report, state), owner.key)];
  const head = [
    html('div', { class: 'title' }, html('h3', {}, report.frames.name[owner.key]), button('close', 'Close', () => change({ owner: '' }))),
    growth && html('p', { class: 'alarm' }, growth),
    ...ownCurve(report, state, owner, Boolean(growth)),
  ];
  if (calls.length === 0) return fill('owner', ...head, html('p', {}, 'It has no samples in this view, so its callers are not known here.'));
  const mayAskForLines = settings.isLive && !state.has('names') && !calls.some((call) => call.key[3]);
  const callers = grouped(report, owner.samples, (at) => callersFrom(report, samples.path[at]));
  const labels = labelKeys(report).flatMap((key) => {
    const values = byLabel(report, owner.samples, key);
    const describe = (/** @type {string} */ value) => {
      // The rest of the state may have changed since this pane was made.
      const click = (/** @type {Event} */ event) => (event.preventDefault(), change(filterBy(key, value)));
      return [value ? html('a', { href: linkTo(filterBy(key, value)), click }, value) : 'none'];
    };
    return values.some((value) => value.key) ? breakdown(report, owner, `By ${key}`, values, describe) : [];
  });
  // Holes divided by objects are no object's size.
  const hasSizes = !['fragmentation', 'mapped'].includes(viewOf(state)) && !labelKeys(report).includes('size') && owner.samples.some((at) => samples.size[at]);
  fill(
    'owner',
    ...head,
    ...breakdown(report, owner, 'What it calls', calls, (call) => describeCall(report, call)),
    mayAskForLines && button('lines', 'Look up source lines', () => change({ names: 'lines' })),
    ...breakdown(report, owner, 'Called from', callers, (frames) => describeCallers(report, frames)),
    ...labels,
    ...(hasSizes ? histogram(report, owner, 'By mean object size', SIZE_LIMITS, (at) => samples.size[at], size) : []),
    ...(report.span > 0 ? histogram(report, owner, 'By age', AGE_LIMITS, (at) => samples.age[at] / 1000, duration) : []),
  );
}
