// The section of memory over time: its periods, and what the pointer and the keyboard do in it.

import { button, byId, fill, html } from './dom.js';
import { endOf, periodOf } from './history.js';
import { drawPlot } from './plot.js';
import { clockOf, legendOf, momentOf, spoken, tableOf } from './readings.js';
import { viewOf } from './source.js';
import { change } from './state.js';
import { duration } from './units.js';

/** @import {Band, Chart} from './bands.js' */
/** @import {Plot} from './plot.js' */
/** @import {Report} from './types.js' */

/** @type {[number, string][]} */
const PERIODS = [[30 * 86400, '30 days'], [7 * 86400, '7 days'], [86400, 'day'], [6 * 3600, '6 h'], [3600, 'hour'], [600, '10 min'], [60, 'minute'], [10, '10 s'], [1, 'second']];
/** A period with fewer points is not offered. */
const FEWEST_POINTS = 4;

const plotBox = byId('plot');
/**
 * What is on show. `rest` is the point that the legend has while none is pointed at.
 * @type {{report: Report, chart: Chart, legend: ReturnType<typeof legendOf>, rest: number, plot?: Plot} | undefined}
 */
let onShow;
/** @type {{point: number | null, band?: Band}} */
let pointed = { point: null };

/**
 * @param {number | null} point
 * @param {Band} [band]
 */
function pointAt(point, band) {
  if (!onShow) return;
  const { chart, legend, plot, rest } = onShow;
  pointed = { point, band };
  plot?.mark(point, band);
  legend.show(point ?? rest, band);
  fill('moment', html('b', {}, momentOf(chart, point ?? rest)), html('span', { class: 'quiet' }, clockOf(chart, point ?? rest)));
  plotBox.style.cursor = band?.owner ? 'pointer' : '';
}

function redrawPlot() {
  if (!onShow || plotBox.clientWidth === 0) return;
  onShow.plot = drawPlot(onShow.chart, plotBox.clientWidth, plotBox.clientHeight);
  plotBox.replaceChildren(onShow.plot.picture);
  pointAt(pointed.point, pointed.band);
}

/**
 * @param {Chart} chart
 * @param {URLSearchParams} state
 */
function periodButtons({ timeline }, state) {
  const life = endOf(timeline);
  const shown = periodOf(state, life);
  const isUseful = (/** @type {number} */ seconds) => seconds <= life / 2 && timeline.times.filter((time) => time >= life - seconds).length >= FEWEST_POINTS;
  const periods = PERIODS.filter(([seconds]) => isUseful(seconds) || (seconds === shown && shown < life));
  if (periods.length === 0 && shown === life) return [];
  return [
    button('last-all', `All ${duration(life)}`, () => change({ last: '' }), shown === life),
    ...periods.map(([seconds, name]) => button(`last-${seconds}`, `Last ${name}`, () => change({ last: String(seconds) }), seconds === shown)),
  ];
}

/**
 * What the chart leaves out.
 * @param {Report} report
 * @param {Chart} chart
 */
function omissions({ time }, { timeline, isWhole, bands, rss, points }) {
  const missing = (time ?? 0) - timeline.start - endOf(timeline);
  const sentences = [
    timeline.hasEnded && missing > Math.max(1, endOf(timeline) / 20) && `The timeline ends ${duration(missing)} before the profile was taken.`,
    isWhole && points.every((at) => rss[at] === null) && 'RSS was not noted in this time.',
    !isWhole && bands.length === 0 && 'Nothing here has these labels.',
    !isWhole && "RSS and the limit are the whole node's, so they are left out under this filter.",
    !isWhole && timeline.pooled > 0 && `So are the ${timeline.pooled} smallest pairs of owner and labels.`,
  ];
  return sentences.filter(Boolean).join(' ');
}

/**
 * @param {Report} report
 * @param {URLSearchParams} state
 * @param {Chart | undefined} chart
 */
export function showTimeline(report, state, chart) {
  byId('timeline').hidden = !chart;
  const before = onShow?.chart;
  onShow = undefined;
  if (!chart) return;
  const { timeline, points, bands } = chart;
  const isOfPeak = viewOf(state) === 'peak' && timeline.peak !== null && points.includes(timeline.peak);
  const legend = legendOf(report, chart, (band) => pointAt(pointed.point, band));
  onShow = { report, chart, legend, rest: isOfPeak ? Number(timeline.peak) : timeline.times.length - 1 };
  // Choosing an owner draws the chart anew, and must not move the cursor.
  const isSame = before?.timeline === timeline && before.from === chart.from;
  pointed = isSame ? { point: pointed.point, band: pointed.band && bands.find(({ owner }) => owner === pointed.band?.owner) } : { point: null };

  const isFleet = report.nodes.length > 1 || report.timelines.length > 1;
  fill('timeline-head', html('h3', {}, 'Memory over time', isFleet && html('span', { class: 'quiet' }, ` on ${timeline.node}`)), ...periodButtons(chart, state));
  fill('keys', ...legend.rows);
  fill('omissions', omissions(report, chart));
  fill('figures', tableOf(report, chart));
  redrawPlot();
}

/** @param {Band | undefined} band */
function chooseBand(band) {
  if (band?.owner) change({ owner: band === onShow?.chart.chosen ? '' : band.owner.tag });
}

/** @param {MouseEvent} event */
function followPointer({ target, clientX }) {
  if (!onShow?.plot) return;
  const band = onShow.chart.bands[Number(/** @type {SVGElement} */ (target).dataset.band)];
  pointAt(onShow.plot.pointNear(clientX - plotBox.getBoundingClientRect().left), band);
}

/** @param {KeyboardEvent} event */
function onPlotKey(event) {
  if (!onShow || event.altKey || event.ctrlKey || event.metaKey) return;
  const { report, chart, rest } = onShow;
  const [point, band] = [pointed.point ?? rest, pointed.band];
  const [first, last, level] = [chart.points[0], chart.timeline.times.length - 1, band ? chart.bands.indexOf(band) : null];
  /** @type {Record<string, [number, Band | undefined]>} */
  const moves = {
    ArrowLeft: [Math.max(first, point - 1), band],
    ArrowRight: [Math.min(last, point + 1), band],
    Home: [first, band],
    End: [last, band],
    ArrowUp: [point, chart.bands[(level ?? -1) + 1]],
    ArrowDown: [point, chart.bands[(level ?? chart.bands.length) - 1]],
  };
  if (event.key === 'Enter') chooseBand(band);
  else if (event.key === 'Escape') change({ owner: '' }, Boolean(chart.chosen));
  else if (event.key in moves) {
    pointAt(...moves[event.key]);
    fill('plot-focus', spoken(report, chart, ...moves[event.key]));
  } else return;
  event.preventDefault();
}

plotBox.addEventListener('pointermove', followPointer);
// A finger leaves when it lifts, and its reading is to stay.
plotBox.addEventListener('pointerleave', (event) => event.pointerType === 'touch' || pointAt(null));
plotBox.addEventListener('click', (event) => (followPointer(event), chooseBand(pointed.band)));
plotBox.addEventListener('keydown', onPlotKey);
plotBox.addEventListener('blur', () => pointAt(null));
new ResizeObserver(redrawPlot).observe(plotBox);
