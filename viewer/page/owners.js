// The table of owners.

import { colourOf, curve, errorBar } from './charts.js';
import { breakable, button, fill, html, swatch } from './dom.js';
import { growthOf, growthsOf } from './growth.js';
import { curvesOf } from './history.js';
import { change, linkTo, tagOf } from './state.js';
import { grouped, isNoise, sumOf } from './sums.js';
import { amount, duration, percent, place } from './units.js';

/** @import {Band} from './bands.js' */
/** @import {Call, Report} from './types.js' */
/** @import {Group} from './sums.js' */

/** @typedef {Group<number> & {tag: string}} Owner Its key is its frame. */

const FIRST_ROWS = 8;
const MORE_ROWS = 50;

/**
 * The samples' owners, and then with no samples, those that only a timeline has.
 * @param {Report} report
 * @param {number[]} samples
 * @returns {Owner[]}
 */
export function ownersOf(report, samples) {
  const seen = new Set();
  const groups = grouped(report, samples, (at) => report.calls[report.samples.call[at]][0]);
  // A difference may be no more than the rounding of its samples.
  const present = groups.filter((group) => !report.isDiff || Math.abs(group.value) > group.samples.length);
  const past = new Set(report.timelines.flatMap(({ rows }) => rows.flatMap(({ owner }) => owner ?? [])));
  for (const { key } of present) past.delete(key);
  return [...present, ...[...past].map((key) => ({ key, samples: [], value: 0, variance: 0 }))].map((group) => {
    // Scripts' functions can have one name in several files.
    let tag = tagOf(report.frames.name[group.key]);
    while (seen.has(tag)) tag += '-';
    seen.add(tag);
    return Object.assign(group, { tag });
  });
}

/**
 * An owner's calls, first the one that adds most to its sum.
 * @param {Report} report
 * @param {Owner} owner
 */
export function callsOf(report, owner) {
  const calls = grouped(report, owner.samples, (at) => report.calls[report.samples.call[at]]);
  return calls.sort((a, b) => Math.sign(owner.value) * (b.value - a.value));
}

/**
 * @param {Report} report
 * @param {number} frame
 */
export function shortName(report, frame) {
  return report.frames.short[frame] || report.frames.name[frame];
}

/** @param {Call} call */
function callText([, via, file, line]) {
  return [via && `via ${via}`, place(file, line)].filter(Boolean).join(' · ');
}

/**
 * @param {Report} report
 * @param {URLSearchParams} state
 * @param {number[]} samples
 * @param {Owner[]} owners
 * @param {Band[]} bands Those of the chart.
 */
export function showOwners(report, state, samples, owners, bands) {
  const total = sumOf(report, samples);
  const count = Number(state.get('rows')) || FIRST_ROWS;
  const [growths, curves] = [growthsOf(report, state), curvesOf(report, state)];
  const growing = new Set(growths.flatMap((node) => (node.growing ?? []).map((it) => it.owner)));
  // One that grows is shown even while it is small.
  const shown = owners.filter(({ key, tag }, at) => at < count || growing.has(report.frames.name[key]) || tag === state.get('owner'));
  const longest = Math.max(...shown.map((owner) => Math.abs(owner.value) + Math.sqrt(owner.variance)));

  const row = (/** @type {Owner} */ owner) => {
    const [isChosen, growth] = [owner.tag === state.get('owner'), growthOf(report, growths, owner.key)];
    const [value, error] = amount(owner, report.isDiff);
    const choice = { owner: isChosen ? '' : owner.tag };
    const link = { id: `owner-${owner.tag}`, href: linkTo(choice), title: report.frames.name[owner.key], 'aria-current': isChosen };
    const call = callText(callsOf(report, owner)[0].key);
    const key = bands.length > 0 && swatch(bands.find((band) => band.owner === owner)?.colour ?? 'band-none');
    const share = report.isDiff ? isNoise(report, owner) && 'noise' : percent(owner.value, total.value);
    return html(
      'tr',
      {
        class: [isChosen && 'chosen', isNoise(report, owner) && 'quiet'].filter(Boolean).join(' '),
        click: (event) => event.target.closest('a') || change(choice),
      },
      html('th', { scope: 'row', class: key && 'keyed' }, key, html('a', link, ...breakable(shortName(report, owner.key))), html('small', { title: call }, call)),
      html('td', { class: 'number' }, html('b', {}, value), html('small', {}, share ? `${error} · ${share}` : error)),
      html('td', { class: 'chart' }, errorBar(owner, longest, colourOf(report, owner, owner.key))),
      curves && html('td', { class: 'chart age' }, curve(curves.of(owner), Boolean(growth)), html('small', { class: 'alarm', title: growth ?? undefined }, growth?.split(',')[0])),
    );
  };
  const head = html(
    'tr',
    {},
    html('th', { scope: 'col' }, 'Owner'),
    html('th', { scope: 'col', class: 'number' }, amount(total, report.isDiff).join(' ')),
    html('th', { scope: 'col', class: 'chart' }, 'One standard error'),
    curves && html('th', { scope: 'col', class: 'chart age', title: curves.title }, `Last ${duration(curves.seconds)}`),
  );
  const rest = owners.length - shown.length;
  fill(
    'owners',
    html('table', {}, html('thead', {}, head), html('tbody', {}, ...shown.map(row))),
    rest > 0 && button('more', `More owners (${rest})`, () => change({ rows: String(count + MORE_ROWS) }, false)),
  );
}
