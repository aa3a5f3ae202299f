// Draws the chart of memory over time, with straight lines between the points that were measured.

import { sizeTicks, timeTicks } from './axes.js';
import { svg } from './dom.js';
import { endOf } from './history.js';
import { size } from './units.js';

/** @import {Band, Chart} from './bands.js' */

/**
 * @typedef {object} Plot
 * @property {SVGElement} picture
 * @property {(x: number) => number} pointNear
 * @property {(point: number | null, band?: Band) => void} mark Moves the cursor, or hides it.
 */

const MARGIN = { left: 66, right: 8, top: 22, bottom: 44 };
/** The room for a label of the time axis. */
const TICK_WIDTH = 75;

/**
 * The runs of points at which RSS was noted. It never is at the peak's, which therefore ends no run.
 * @param {Chart} chart
 */
function runsOfRss({ rss, timeline }) {
  /** @type {number[][]} */
  const runs = [[]];
  for (const [at, bytes] of rss.entries()) {
    if (bytes !== null) runs[runs.length - 1].push(at);
    else if (at !== timeline.peak) runs.push([]);
  }
  return runs.filter((run) => run.length > 0);
}

/**
 * A whole run's time counts from its start, and any other back from its last point.
 * @param {Chart} chart
 */
export function countsUp({ timeline, from }) {
  return timeline.hasEnded && from === 0;
}

/**
 * @param {Chart} chart
 * @param {number} width
 * @param {number} height
 * @returns {Plot}
 */
export function drawPlot(chart, width, height) {
  const { timeline, from, points, bands, total, peak, rss } = chart;
  const { times, limit } = timeline;
  const [left, right, top, bottom] = [MARGIN.left, width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
  const [sizes, end] = [sizeTicks(chart.highest), endOf(timeline)];
  const x = (/** @type {number} */ time) => left + ((right - left) * (time - from)) / (end - from);
  const y = (/** @type {number} */ bytes) => bottom - ((bottom - top) * bytes) / sizes[sizes.length - 1][0];
  const place = (/** @type {number} */ at, /** @type {number | null} */ bytes) => `${x(times[at]).toFixed(1)} ${y(bytes ?? 0).toFixed(1)}`;
  /** A text that is centred on a place, unless that would take it out of the picture. */
  const centred = (/** @type {number} */ at, /** @type {number} */ level, /** @type {string} */ text) =>
    svg('text', { x: Math.min(at, width - 4 * text.length), y: level, 'text-anchor': 'middle' }, text);

  const sizeAxis = sizes.flatMap(([bytes, text]) => [
    svg('path', { d: `M${left} ${Math.round(y(bytes)) + 0.5}H${right}` }),
    svg('text', { x: left - 8, y: y(bytes) + 4, 'text-anchor': 'end' }, text),
  ]);
  const [isUp, last] = [countsUp(chart), timeline.hasEnded ? 'end' : 'now'];
  const timeAxis = timeTicks(end - from, Math.max(3, (right - left) / TICK_WIDTH)).flatMap(([seconds, text]) => {
    const at = x(isUp ? seconds : end - seconds);
    return [svg('path', { d: `M${Math.round(at) - 0.5} ${bottom}v5` }), centred(at, bottom + 19, isUp ? text : seconds ? `−${text}` : last)];
  });
  const caption = isUp ? 'Time since sampling began' : `Time before ${timeline.hasEnded ? 'the end' : 'the profile was taken'}`;

  // The point before the left edge gives each line its slope there.
  const drawn = points[0] > 0 ? [points[0] - 1, ...points] : points;
  let floor = times.map(() => 0);
  const areas = bands.map((band, number) => {
    const ceiling = floor.map((bytes, at) => bytes + band.bytes[at]);
    const outline = [...drawn.map((at) => place(at, ceiling[at])), ...drawn.map((at) => place(at, floor[at])).reverse()];
    floor = ceiling;
    const state = chart.chosen && (band === chart.chosen ? 'lit' : 'dim');
    return svg('path', { class: `band ${state ?? ''}`, 'data-band': number, d: `M${outline.join('L')}z`, fill: `var(--${band.colour})` });
  });
  const lines = runsOfRss(chart).flatMap((run) => {
    const shown = run.filter((at, index) => times[run[index + 1] ?? at] >= from);
    if (shown.length === 1) return [svg('circle', { class: 'rss', cx: x(times[shown[0]]), cy: y(rss[shown[0]] ?? 0), r: 1.5 })];
    return shown.length > 0 ? [svg('path', { class: 'rss', d: `M${shown.map((at) => place(at, rss[at])).join('L')}` })] : [];
  });
  const limitLine = chart.hasLimit && limit !== null && [
    svg('path', { d: `M${left} ${y(limit)}H${right}` }),
    svg('text', { x: left + 6, y: y(limit) + 15 }, `limit ${size(limit)}`),
  ];
  const peakMark = peak !== null && points.includes(peak) && [
    svg('path', { d: `M${x(times[peak])} ${top - 4}V${bottom}` }),
    svg('circle', { cx: x(times[peak]), cy: y(total[peak]), r: 3.5 }),
    centred(x(times[peak]), top - 9, chart.isWhole ? `peak ${size(total[peak])}` : "whole heap's peak"),
  ];

  const cursor = svg('g', { class: 'cursor' });
  const picture = svg(
    'svg',
    { width, height, 'aria-hidden': 'true' },
    svg('clipPath', { id: 'plot-area' }, svg('rect', { x: left, width: width - left, height })),
    svg('g', { class: 'axis' }, ...sizeAxis, ...timeAxis, centred((left + right) / 2, height - 5, caption)),
    svg('g', { 'clip-path': 'url(#plot-area)' }, ...areas, ...lines),
    svg('path', { class: 'points', d: points.map((at) => `M${x(times[at]).toFixed(1)} ${bottom}v-4`).join('') }),
    limitLine && svg('g', { class: 'limit' }, ...limitLine),
    peakMark && svg('g', { class: 'peak' }, ...peakMark),
    cursor,
  );
  return {
    picture,
    pointNear(at) {
      // The peak may be within a pixel of another point, and is the one that is looked for.
      const distance = (/** @type {number} */ point) => Math.abs(x(times[point]) - at) - (point === peak ? 3 : 0);
      return points.reduce((best, point) => (distance(point) <= distance(best) ? point : best));
    },
    mark(point, band) {
      areas.forEach((area, at) => area.classList.toggle('pointed', bands[at] === band));
      if (point === null) return cursor.replaceChildren();
      const at = x(times[point]);
      const dots = [total[point], rss[point]].flatMap((bytes) => (bytes === null ? [] : [svg('circle', { cx: at, cy: y(bytes), r: 3.5 })]));
      cursor.replaceChildren(svg('path', { d: `M${at} ${top}V${bottom}` }), ...dots);
    },
  };
}
