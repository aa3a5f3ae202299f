// Decides what the chart of memory over time shows: which node, which owners, and up to what size.

import { growthOf, growthsOf } from './growth.js';
import { endOf, lineFrom, periodOf, rowsOf, sumOfRows, timelinesOf } from './history.js';
import { filtersOf } from './state.js';

/** @import {Owner} from './owners.js' */
/** @import {Report, Timeline} from './types.js' */

/**
 * @typedef {object} Band
 * @property {Owner} [owner] The band of all the others has none.
 * @property {string} colour
 * @property {string | null} growth
 * @property {number[]} bytes
 */

/**
 * @typedef {object} Chart
 * @property {Timeline} timeline
 * @property {number} from The time at the left edge.
 * @property {number[]} points Those of the timeline's that are shown.
 * @property {Band[]} bands From the bottom up.
 * @property {Band} [chosen]
 * @property {number[]} total
 * @property {number | null} peak The point to mark as the whole heap's highest.
 * @property {boolean} isWhole Whether the filters leave nothing out. Only then do RSS and the limit go with the bands.
 * @property {(number | null)[]} rss
 * @property {boolean} hasLimit Whether the limit is drawn.
 * @property {number} highest The most bytes that are drawn.
 */

/** The style sheet has one colour more, for an owner that is named only because it is chosen. */
const NAMED_BANDS = 6;
/** An owner that never has this share of the highest total would be too thin to see. */
const THINNEST = 0.005;
/** A limit that is more than this many times all else would flatten the chart. */
const FARTHEST_LIMIT = 2.5;

/**
 * @param {{times: number[]}} timeline
 * @param {number[]} bytes
 * @param {number} from
 */
function mostOf({ times }, bytes, from) {
  return Math.max(0, ...lineFrom(times, bytes, from).map((point) => point[1]));
}

/**
 * It takes in where a line from before the left edge would cross that.
 * @param {Timeline} timeline
 * @param {(number | null)[]} rss
 * @param {number} from
 */
function mostOfRss({ times }, rss, from) {
  const noted = rss.flatMap((bytes) => bytes ?? []);
  const when = times.filter((_, at) => rss[at] !== null);
  return when.some((time) => time >= from) ? mostOf({ times: when }, noted, from) : 0;
}

/**
 * The heap may have crept past the timeline's own peak since that was noted.
 * @param {Timeline} timeline
 */
function peakOf(timeline) {
  const whole = sumOfRows(timeline, timeline.rows);
  return timeline.peak === null ? null : whole.reduce((best, bytes, at) => (bytes > whole[best] ? at : best), timeline.peak);
}

/**
 * Each owner's bytes. Those that grow come first, and then those that have held the most.
 * @param {Timeline} timeline
 * @param {Timeline['rows']} rows
 * @param {number} from
 * @param {(frame: number) => string | null} growthAt
 */
function ranked(timeline, rows, from, growthAt) {
  /** @type {Map<number, Timeline['rows']>} */
  const groups = new Map();
  for (const row of rows) if (row.owner !== null) groups.get(row.owner)?.push(row) ?? groups.set(row.owner, [row]);
  const all = [...groups].map(([frame, own]) => {
    const bytes = sumOfRows(timeline, own);
    return { frame, bytes, most: mostOf(timeline, bytes, from), growth: growthAt(frame) };
  });
  return all.filter((it) => it.most > 0).sort((a, b) => Number(!a.growth) - Number(!b.growth) || b.most - a.most);
}

/**
 * Gives each frame a colour's number. One that is among the `usual` keeps its own through any zoom or filter.
 * @param {number[]} frames
 * @param {number[]} usual
 */
function coloursFor(frames, usual) {
  const free = [...Array(NAMED_BANDS + 1).keys()].filter((at) => !frames.includes(usual[at]));
  return frames.map((frame) => (usual.includes(frame) ? usual.indexOf(frame) : free.pop()));
}

/**
 * The chart of the node that the answer is about, if that has a timeline.
 * @param {Report} report
 * @param {URLSearchParams} state
 * @param {Owner[]} owners Also those that only the timeline has.
 * @returns {Chart | undefined}
 */
export function chartOf(report, state, owners) {
  const about = report.nodes.find(({ node }) => node === filtersOf(state).get('node')) ?? report.nodes[0];
  const timeline = timelinesOf(report, state).find(({ node }) => !about || node === about.node);
  if (!timeline) return undefined;
  const { times, limit } = timeline;
  const [rows, from] = [rowsOf(timeline, state), endOf(timeline) - periodOf(state, endOf(timeline))];
  const total = sumOfRows(timeline, rows);
  const growths = growthsOf(report, state).filter(({ node }) => node === timeline.node);
  const growthAt = (/** @type {number} */ frame) => growthOf(report, growths, frame);

  const [tallest, chosen] = [mostOf(timeline, total, from), owners.find(({ tag }) => tag === state.get('owner'))];
  const named = ranked(timeline, rows, from, growthAt).filter(
    (it, at) => it.frame === chosen?.key || (at < NAMED_BANDS && (it.growth || it.most >= THINNEST * tallest)),
  );
  const usual = ranked(timeline, timeline.rows, 0, growthAt).slice(0, NAMED_BANDS);
  const colours = coloursFor(named.map((it) => it.frame), usual.map((it) => it.frame));
  /** @type {Band[]} */
  const bands = named.map(({ frame, bytes, growth }, at) => ({ owner: owners.find(({ key }) => key === frame), colour: `band-${colours[at]}`, growth, bytes }));
  // A band bends all those above it, so the steadiest lie lowest. Of those that are much alike, the largest does.
  const travel = (/** @type {number[]} */ bytes) => bytes.reduce((sum, value, at) => sum + Math.abs(value - (bytes[at - 1] ?? value)), 0);
  const swing = (/** @type {Band} */ { bytes }) => Math.floor((10 * travel(bytes)) / Math.max(...total));
  bands.sort((a, b) => Number(!b.growth) - Number(!a.growth) || swing(a) - swing(b));
  const rest = sumOfRows(timeline, rows.filter(({ owner }) => !named.some(({ frame }) => frame === owner)));
  if (mostOf(timeline, rest, from) > 0) bands.unshift({ colour: 'band-rest', growth: null, bytes: rest });

  const isWhole = rows.length === timeline.rows.length;
  const rss = timeline.rss.map((bytes) => (isWhole ? bytes : null));
  const points = [...times.keys()].filter((at) => times[at] >= from);
  const most = Math.max(tallest, mostOfRss(timeline, rss, from));
  const hasLimit = isWhole && limit !== null && limit <= FARTHEST_LIMIT * most;
  const highest = Math.max(most, hasLimit ? limit : 0);
  return { timeline, from, points, bands, chosen: chosen && bands.find(({ owner }) => owner === chosen), total, peak: peakOf(timeline), isWhole, rss, hasLimit, highest };
}
