// The top of the page: the verdict, what grows, the parts of RSS, and the fleet.

import { fill, html, swatch } from './dom.js';
import { growthInBrief, growthsOf, paceOf } from './growth.js';
import { filterBy, filtersOf, linkTo } from './state.js';
import { settings } from './source.js';
import { duration, percent, rate, size } from './units.js';

/** @import {Growth, Node, Report} from './types.js' */

const PARTS = {
  live: 'Objects in use',
  fragmentation: 'Holes in pages that live objects pin',
  cached: 'Freed, and not yet given back',
  metadata: "The allocator's and the profiler's own",
  stacks: "The threads' stacks",
  files: 'Mapped files and shared memory',
  other: "Anonymous memory that is not the allocator's",
};

/** The table marks the others that grow. */
const NAMED_GROWING = 3;

/** @param {Node} node */
function totalOf(node) {
  return Object.keys(PARTS).reduce((sum, part) => sum + bytesOf(node, part), 0);
}

/**
 * @param {Node} node
 * @param {string} part
 */
function bytesOf(node, part) {
  return node.parts[part] ?? 0;
}

/**
 * @param {Node} node
 * @param {number} longest What would fill the width.
 */
function partsBar(node, longest) {
  const segments = Object.entries(PARTS).map(([part, meaning]) => {
    const share = bytesOf(node, part) / longest;
    const segment = html('div', { title: `${part}: ${size(bytesOf(node, part))}. ${meaning}` }, share > 0.12 && part);
    Object.assign(segment.style, { width: `${100 * share}%`, background: `var(--${part})` });
    return share > 0 && segment;
  });
  return html('div', { class: 'parts', 'aria-hidden': 'true' }, ...segments);
}

/**
 * Sets code in a sentence apart.
 * @param {string} sentence
 */
export function withCode(sentence) {
  return sentence.split('`').map((text, at) => (at % 2 ? html('code', {}, text) : text));
}

/** @param {Node} node */
function nextStep(node) {
  if (node.verdict === 'live' && node.growing) return ['Choose an owner to see its callers, labels and lines.'];
  const hasHoles = node.verdict === 'fragmentation' && !node.glibc && settings.views.includes('fragmentation');
  const link = hasHoles && html('a', { href: linkTo({ view: 'fragmentation', zoom: '', owner: '' }) }, 'See who pins the holes.');
  return [...withCode(node.next_step), ' ', link];
}

/**
 * What there is to say of a node's growth, beyond the `headline`.
 * @param {Report} report
 * @param {Growth} node
 * @param {string} headline
 */
function growthNews(report, { node, growing, growing_outside: outside, growth_remark: remark }, headline) {
  const grows = report.timelines.find((it) => it.node === node)?.hasEnded ? 'was still growing at the end' : 'grows';
  const owners = (growing ?? []).filter(({ owner }) => !headline.startsWith(`${owner} has grown`)).slice(0, NAMED_GROWING);
  const alarm = (/** @type {(HTMLElement | string)[]} */ ...text) => html('p', { class: 'news' }, html('span', { class: 'alarm' }, '▲ '), ...text);
  const isNews = outside && !headline.startsWith('RSS has grown');
  return [
    ...owners.map((it) => alarm(html('code', {}, it.owner), ` ${grows}: ${paceOf(report, [it])}.`)),
    isNews && alarm(...withCode(`RSS ${grows}, ${outside.where}: ${rate(outside.bytes_per_second)} for ${duration(outside.seconds)}.`)),
    remark && html('p', { class: 'news' }, ...withCode(remark)),
  ];
}

/** @param {Node} node */
function rssHeading({ rss, peak_rss: peak }) {
  if (!peak) return rss === null ? 'RSS is not known' : `RSS ${size(rss)}`;
  if (rss === null) return `Peak RSS ${size(peak)}, whose parts were not counted`;
  return `Peak RSS ${size(peak)}${size(rss) === size(peak) ? '' : `, counted at ${size(rss)}`}`;
}

/**
 * @param {Node[]} nodes
 * @param {Node} shown
 * @param {boolean} isChosen
 */
function fleet(nodes, shown, isChosen) {
  const longest = Math.max(...nodes.map(totalOf));
  const row = (/** @type {Node} */ node) => {
    const href = linkTo(filterBy('node', isChosen && node === shown ? '' : node.node));
    const [growth, isAlarm] = growthInBrief(node);
    const { growing_outside: outside, growth_remark: remark } = node;
    const title = [outside && `RSS grows ${outside.where}.`, remark].filter(Boolean).join(' ');
    return html(
      'tr',
      { class: node === shown && 'chosen' },
      html('th', { scope: 'row' }, html('a', { href }, node.node)),
      html('td', { class: 'number' }, size(node.rss ?? totalOf(node))),
      html('td', { class: 'wide' }, partsBar(node, longest)),
      html('td', { class: 'quiet verdict' }, node.verdict),
      html('td', { class: isAlarm ? 'alarm' : 'quiet', title }, growth),
    );
  };
  const heading = html('h3', {}, `${nodes.length} nodes, the least like the others first`);
  return [heading, html('div', { class: 'fleet' }, html('table', {}, html('tbody', {}, ...nodes.map(row))))];
}

/**
 * @param {Report} report
 * @param {URLSearchParams} state
 */
export function showAnswer(report, state) {
  const chosen = report.nodes.find((node) => node.node === filtersOf(state).get('node'));
  const node = chosen ?? report.nodes[0];
  const notice = (/** @type {string} */ note) => html('p', { class: 'notice' }, ...withCode(note.charAt(0).toUpperCase() + note.slice(1)));
  const [caveats, notes] = [report.caveats.map(notice), report.notes.map(notice)];
  if (!node) {
    const news = growthsOf(report, state).slice(0, 1).flatMap((growth) => growthNews(report, growth, ''));
    return fill('answer', ...caveats, html('h2', {}, report.headline), ...news, ...notes);
  }

  const [total, isFleet] = [totalOf(node), report.nodes.length > 1];
  const key = (/** @type {[string, string]} */ [part, title]) =>
    node.parts[part] === null
      ? html('span', { title }, swatch(part), `${part} unknown`)
      : html('span', { title }, swatch(part), `${part} `, html('b', {}, size(bytesOf(node, part))), ` ${percent(bytesOf(node, part), total)}`);
  const limit = node.limit ? `, of the cgroup's ${size(node.limit)}` : '';
  const remarks = node.notes.filter((note) => ![...report.caveats, ...report.notes].some((said) => said.endsWith(note)));
  fill(
    'answer',
    ...caveats,
    html('h2', {}, isFleet && html('span', { class: 'quiet' }, `${node.node}: `), ...withCode(node.answer)),
    (node.verdict !== 'live' || !node.growing || report.samples.value.length > 0) && html('p', {}, ...nextStep(node)),
    ...growthNews(report, node, node.answer),
    ...notes,
    html('h3', {}, `${rssHeading(node)}${limit}`),
    partsBar(node, total),
    html('div', { class: 'legend' }, ...Object.entries(PARTS).map(key)),
    ...node.mappings.slice(0, 5).map(({ name, value }) => html('p', { class: 'quiet' }, `${size(value)} in `, html('code', {}, name))),
    ...remarks.map((remark) => html('p', { class: 'quiet' }, ...withCode(remark))),
    ...(isFleet ? fleet(report.nodes, node, Boolean(chosen)) : []),
  );
}
