// Draws the flame graph, and moves about in it.

import { CHANGES, KINDS, colourOf } from './charts.js';
import { byId, fill, html, swatch } from './dom.js';
import { shortName } from './owners.js';
import { change, tagOf } from './state.js';
import { isNoise } from './sums.js';
import { amount, percent } from './units.js';

/** @import {Box, Boxes} from './boxes.js' */
/** @import {Report} from './types.js' */

/** @typedef {{box: Box, x: number, width: number, row: number}} Drawn */

/** In pixels. */
const ROW_HEIGHT = 22;
const NARROWEST = 2;
const PADDING = 4;
const MOST_ROWS = 120;
/** So many of a zoomed box's callers stay above it, under the root. */
const CONTEXT_ROWS = 3;

const canvas = /** @type {HTMLCanvasElement} */ (document.querySelector('#flame canvas'));

/**
 * What is on the canvas.
 * @type {{report: Report, boxes: Boxes, zoomed: Box, matches: boolean[] | null, rows: Drawn[][]} | undefined}
 */
let graph;
/** @type {Box | undefined} */
let focusedBox;

/**
 * From the root down to the box.
 * @param {Box} box
 */
function lineOf(box) {
  const line = [];
  for (let at = /** @type {Box | null} */ (box); at; at = at.parent) line.push(at);
  return line.reverse();
}

/**
 * What stands for a box among its siblings. Scripts' functions can have one name in several files.
 * @param {Report} report
 * @param {Boxes} boxes
 * @param {Box} box
 */
function boxTag({ frames: { name } }, boxes, box) {
  const namesakes = boxes.childrenOf(box.parent ?? box).filter(({ frame }) => name[frame] === name[box.frame]);
  return tagOf(name[box.frame]) + '-'.repeat(namesakes.indexOf(box));
}

/**
 * @param {Boxes} boxes
 * @param {Box} zoomed
 * @param {number} width
 */
function layOut(boxes, zoomed, width) {
  const line = lineOf(zoomed).filter((_, at, all) => at === 0 || at >= all.length - 1 - CONTEXT_ROWS);
  const rows = line.map((box, row) => [{ box, x: 0, width, row }]);
  const scale = width / zoomed.width;
  while (rows.length < MOST_ROWS) {
    const next = [];
    for (const above of rows[rows.length - 1]) {
      let x = above.x;
      for (const box of boxes.childrenOf(above.box)) {
        if (box.width * scale < NARROWEST) break;
        next.push({ box, x, width: box.width * scale, row: rows.length });
        x += box.width * scale;
      }
    }
    if (next.length === 0) break;
    rows.push(next);
  }
  return rows;
}

/**
 * The most telling form of a frame's name that has at most so many characters.
 * @param {Report} report
 * @param {number} frame
 * @param {number} room
 */
function fittedName(report, frame, room) {
  const names = frame < 0 ? ['all'] : [report.frames.name[frame], shortName(report, frame)];
  const parts = names[names.length - 1].replace(/::\{.*$/, '').split(/::|\.(?=\D\w*$)/);
  const last = parts[parts.length - 1] || names[0];
  return [...names, last].find((name) => name.length <= room) ?? `${last.slice(0, room - 1)}…`;
}

/** @param {Box} box */
function describeBox(box) {
  if (!graph) return '';
  const { report, boxes } = graph;
  const remark = report.isDiff ? (isNoise(report, box) ? 'noise' : '') : percent(box.value, boxes.root.value);
  return `${amount(box, report.isDiff).join(' ')}  ${remark}  ${box.frame < 0 ? 'all' : report.frames.name[box.frame]}`;
}

export function drawFlame() {
  if (!graph) return;
  const { report, boxes, zoomed, matches } = graph;
  const width = byId('flame-canvas').clientWidth;
  const rows = (graph.rows = layOut(boxes, zoomed, width));
  Object.assign(canvas, { width: width * devicePixelRatio, height: rows.length * ROW_HEIGHT * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${rows.length * ROW_HEIGHT}px` });

  const style = getComputedStyle(canvas);
  const colours = new Map([...KINDS, ...CHANGES, ['ink'], ['text']].map(([name]) => [name, style.getPropertyValue(`--${name}`)]));
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: `12px ${style.fontFamily}`, textBaseline: 'middle', strokeStyle: colours.get('text'), lineWidth: 2 });
  const letter = pen.measureText('m').width;
  for (const { box, x, width: wide, row } of rows.flat()) {
    const y = row * ROW_HEIGHT;
    pen.globalAlpha = matches && !matches[box.frame] ? 0.35 : 1;
    pen.fillStyle = colours.get(colourOf(report, box, box.frame)) ?? '';
    pen.fillRect(x, y, wide - (wide > 3 ? 1 : 0.5), ROW_HEIGHT - 1);
    const room = Math.floor((wide - 2 * PADDING) / letter);
    if (room >= 4) {
      const [name, value] = [fittedName(report, box.frame, room), amount(box, report.isDiff)[0]];
      pen.fillStyle = colours.get(pen.globalAlpha < 1 ? 'text' : 'ink') ?? '';
      pen.globalAlpha = pen.globalAlpha < 1 ? 0.75 : 1;
      pen.fillText(name.length + value.length + 2 <= room ? `${name}  ${value}` : name, x + PADDING, y + ROW_HEIGHT / 2);
    }
    if (box === focusedBox && canvas.matches(':focus-visible')) pen.strokeRect(x + 1, y + 1, wide - 3, ROW_HEIGHT - 3);
  }
}

/**
 * @param {Report} report
 * @param {Boxes} boxes
 * @param {string} zoom The tags of the zoomed box and its callers, from the root.
 * @param {boolean[] | null} matches By frame, if some are to stand out.
 */
export function showFlame(report, boxes, zoom, matches) {
  let zoomed = boxes.root;
  for (const tag of zoom.split('.')) {
    const found = boxes.childrenOf(zoomed).find((box) => tag.startsWith(tagOf(report.frames.name[box.frame])) && boxTag(report, boxes, box) === tag);
    if (!found) break;
    zoomed = found;
  }
  if (zoomed !== graph?.zoomed) focusedBox = zoomed;
  graph = { report, boxes, zoomed, matches, rows: [] };
  drawFlame();
  fill('flame-focus', describeBox(zoomed));
  const kinds = new Set(report.frames.kind);
  const keys = report.isDiff ? CHANGES : KINDS.filter((_, kind) => kinds.has(kind));
  fill('flame-legend', ...keys.map(([colour, meaning]) => html('span', {}, swatch(colour), meaning)));
}

/** @param {Box | undefined} box */
function zoomTo(box) {
  if (!box || !graph) return;
  const { report, boxes } = graph;
  change({ zoom: lineOf(box).slice(1).map((step) => boxTag(report, boxes, step)).join('.') });
}

/** @param {MouseEvent} event */
function boxUnder({ offsetX, offsetY }) {
  return graph?.rows[Math.floor(offsetY / ROW_HEIGHT)]?.find(({ x, width }) => offsetX >= x && offsetX < x + width)?.box;
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const from = graph?.rows.flat().find(({ box }) => box === focusedBox) ?? graph?.rows[0][0];
  if (!graph || !from || event.altKey || event.ctrlKey || event.metaKey) return;
  const row = graph.rows[from.row];
  const middle = from.x + from.width / 2;
  /** @type {Record<string, Drawn | undefined>} */
  const moves = {
    ArrowLeft: row[row.indexOf(from) - 1],
    ArrowRight: row[row.indexOf(from) + 1],
    ArrowUp: graph.rows[from.row - 1]?.find(({ x, width }) => middle >= x && middle < x + width),
    ArrowDown: graph.rows[from.row + 1]?.find(({ x }) => x >= from.x && x < from.x + from.width),
  };
  if (event.key === 'Enter') zoomTo(from.box);
  else if (event.key === 'Escape') zoomTo(graph.boxes.root);
  else if (event.key in moves) {
    focusedBox = (moves[event.key] ?? from).box;
    fill('flame-focus', describeBox(focusedBox));
    drawFlame();
  } else return;
  event.preventDefault();
}

canvas.addEventListener('click', (event) => zoomTo(boxUnder(event)));
canvas.addEventListener('mousemove', (event) => {
  const box = boxUnder(event);
  canvas.title = box ? describeBox(box) : '';
  canvas.style.cursor = box ? 'pointer' : '';
});
canvas.addEventListener('keydown', onKey);
canvas.addEventListener('focus', drawFlame);
canvas.addEventListener('blur', drawFlame);
addEventListener('resize', drawFlame);
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', drawFlame);
