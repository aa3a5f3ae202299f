// The chart of memory over time as text: its legend, which has the values at one point, and its table.

import { html, swatch } from './dom.js';
import { endOf } from './history.js';
import { shortName } from './owners.js';
import { countsUp } from './plot.js';
import { linkTo } from './state.js';
import { duration, size } from './units.js';

/** @import {Band, Chart} from './bands.js' */
/** @import {Report} from './types.js' */

/**
 * @param {Report} report
 * @param {Band} band
 */
function bandName(report, { owner }) {
  return owner ? shortName(report, owner.key) : 'All others';
}

/** @param {number} seconds */
function fineDuration(seconds) {
  return seconds < 0.9995 ? `${(1000 * seconds).toFixed(0)} ms` : duration(seconds);
}

/**
 * @param {Chart} chart
 * @param {number} point
 */
export function momentOf(chart, point) {
  const { times, hasEnded } = chart.timeline;
  if (point === times.length - 1) return hasEnded ? 'At the end' : 'Now';
  const before = `${fineDuration(endOf(chart.timeline) - times[point])} ${hasEnded ? 'before the end' : 'ago'}`;
  const text = countsUp(chart) ? `After ${fineDuration(times[point])}` : before;
  return point === chart.peak ? `${text} (peak)` : text;
}

/**
 * @param {Chart} chart
 * @param {number} point
 */
export function clockOf({ timeline }, point) {
  const date = new Date(1000 * (timeline.start + timeline.times[point]));
  return endOf(timeline) > 43200 ? date.toLocaleString([], { month: 'short', day: 'numeric', hour: 'numeric', minute: '2-digit' }) : date.toLocaleTimeString();
}

/**
 * What is drawn, from the top down.
 * @param {Report} report
 * @param {Chart} chart
 * @returns {{name: string, bytes: (number | null)[], band?: Band, key?: string}[]}
 */
function seriesOf(report, chart) {
  return [
    ...(chart.rss.some((bytes) => bytes !== null) ? [{ name: 'RSS', bytes: chart.rss, key: 'rss' }] : []),
    { name: chart.isWhole ? 'Sampled heap' : 'With these labels', bytes: chart.total },
    ...chart.bands.map((band) => ({ name: bandName(report, band), bytes: band.bytes, band })).reverse(),
  ];
}

/** @param {number | null} bytes */
function reading(bytes) {
  return bytes === null ? 'not noted' : size(bytes);
}

/**
 * The legend's rows, and a function that puts a point's values in them.
 * @param {Report} report
 * @param {Chart} chart
 * @param {(band?: Band) => void} pointAt
 */
export function legendOf(report, chart, pointAt) {
  const { limit } = chart.timeline;
  const entries = seriesOf(report, chart).map(({ name, bytes, band, key }) => {
    const [value, owner, isChosen] = [html('b', {}), band?.owner, Boolean(band) && band === chart.chosen];
    const sign = band ? swatch(band.colour) : html('i', { class: `swatch ${key ?? ''}` });
    const parts = [sign, html('span', {}, name), band?.growth && html('span', { class: 'alarm', title: band.growth, role: 'img', 'aria-label': 'grows' }, '▲'), value];
    if (!owner) return { row: html('div', {}, ...parts), value, bytes, band };
    const link = { id: `band-${owner.tag}`, href: linkTo({ owner: isChosen ? '' : owner.tag }), title: report.frames.name[owner.key], 'aria-current': isChosen };
    return { row: html('a', { ...link, pointerenter: () => pointAt(band), pointerleave: () => pointAt() }, ...parts), value, bytes, band };
  });
  const sign = html('i', { class: chart.hasLimit ? 'swatch limit' : 'swatch' });
  const limitRow = chart.isWhole && limit !== null && html('div', {}, sign, html('span', {}, chart.hasLimit ? 'Limit' : 'Limit, far above the chart'), html('b', {}, size(limit)));
  return {
    rows: [limitRow, ...entries.map(({ row }) => row)],
    show(/** @type {number} */ point, /** @type {Band | undefined} */ pointed) {
      for (const { row, value, bytes, band } of entries) {
        value.textContent = reading(bytes[point]);
        row.classList.toggle('pointed', Boolean(band) && band === pointed);
      }
    },
  };
}

/**
 * What a screen reader says of a point: all of it, or one band.
 * @param {Report} report
 * @param {Chart} chart
 * @param {number} point
 * @param {Band} [only]
 */
export function spoken(report, chart, point, only) {
  const series = seriesOf(report, chart).filter(({ band }) => !only || band === only);
  return `${momentOf(chart, point)}: ${series.map(({ name, bytes }) => `${name} ${reading(bytes[point])}`).join(', ')}`;
}

/**
 * @param {Report} report
 * @param {Chart} chart
 */
export function tableOf(report, chart) {
  const series = seriesOf(report, chart);
  const head = html('tr', {}, ...['Time', ...series.map(({ name }) => name)].map((name) => html('th', { scope: 'col' }, name)));
  const row = (/** @type {number} */ point) =>
    html('tr', {}, html('th', { scope: 'row' }, momentOf(chart, point)), ...series.map(({ bytes }) => html('td', {}, reading(bytes[point]))));
  return html('table', {}, html('thead', {}, head), html('tbody', {}, ...chart.points.map(row)));
}
