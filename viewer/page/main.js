// Keeps the page in step with its URL.

import { showAnswer, withCode } from './answer.js';
import { chartOf } from './bands.js';
import { Boxes } from './boxes.js';
import { showFilters, showFlameControls, showHeader } from './controls.js';
import { button, byId, fill, html } from './dom.js';
import { showFlame } from './flame.js';
import { showOwner } from './owner.js';
import { ownersOf, showOwners } from './owners.js';
import { CHURN_SECONDS, addressOf, load, markNow, settings, viewOf } from './source.js';
import { change, currentState, filterBy, filtersOf } from './state.js';
import { filtered } from './sums.js';
import { showTimeline } from './timeline.js';

/** @import {Report} from './types.js' */

/** @type {{address: string, report?: Report, request: AbortController} | undefined} */
let loaded;

/** Makes a function that does its work again only when one of its inputs has changed. */
function remembered() {
  /** @type {{inputs: unknown[], result: any} | undefined} */
  let last;
  /** @type {<T>(inputs: unknown[], work: () => T) => T} */
  return (inputs, work) => {
    if (!last?.inputs.every((input, at) => input === inputs[at])) last = { inputs, result: work() };
    return last.result;
  };
}
const [lastSamples, lastOwners, lastBoxes, lastNames, lastFilters, lastOwner] = Array.from({ length: 6 }, remembered);

/**
 * @param {Report} report
 * @param {URLSearchParams} state
 */
function explainEmptiness(report, state) {
  const keys = [...filtersOf(state).keys()];
  if (keys.length > 0) {
    const clear = () => change(Object.assign({}, ...keys.map((key) => filterBy(key, ''))));
    return ['No sample has these labels. ', button('clear', 'Clear the filters', clear)];
  }
  if (report.isDiff) return [settings.isLive ? 'Nothing has changed since the mark. Let the program work, and refresh.' : 'The two files have the same samples.'];
  if (report.gaps.some(({ kind }) => kind === 'paused')) return ['There are no samples here. Resume sampling, let the program work, and refresh.'];
  // No rate would show what a gap leaves out.
  const hides = report.gaps.some(({ kind, bytes, matters }) => (matters || bytes === null) && kind !== 'cut_short');
  if (hides) return [report.caveats.length + report.notes.length > 0 ? 'There are no samples here. The note above says why.' : 'There are no samples here.'];
  const longer = { leaks: 'Choose a shorter age, or sample', churn: 'Watch for longer while the program works, or sample' }[viewOf(state)];
  return withCode(`There are no samples here. ${longer ?? 'Let the program allocate more, or sample'} more often, as with \`jeheap run --rate 4KiB\`.`);
}

/**
 * @param {Report} report
 * @param {URLSearchParams} state
 */
function show(report, state) {
  const filters = filtersOf(state);
  const samples = lastSamples([report, JSON.stringify([...filters])], () => filtered(report, filters));
  const everyOwner = lastOwners([samples], () => ownersOf(report, samples));
  const owners = everyOwner.filter((it) => it.samples.length > 0);
  const owner = everyOwner.find(({ tag }) => tag === state.get('owner'));
  const title = [settings.title, report.program].filter(Boolean).join(' · ') || 'Heap profile';
  /** @type {HTMLElement} */ (document.querySelector('h1')).textContent = title;
  document.title = `${title}: heap`;

  showAnswer(report, state);
  lastFilters([samples], () => showFilters(report, state));
  const chart = chartOf(report, state, everyOwner);
  showTimeline(report, state, chart);
  lastOwner([owner, samples, state.get('last')], () => showOwner(report, state, owner));
  const time = report.time === null ? [] : [`Taken ${new Date(1000 * report.time).toLocaleString()}`];
  fill('facts', [...time, ...report.facts].join(' · '));
  byId('flame').hidden = owners.length === 0;
  if (owners.length === 0) return fill('owners', html('p', { class: 'empty' }, ...explainEmptiness(report, state)));
  showOwners(report, state, samples, owners, chart?.bands ?? []);

  const [hasPlumbing, isBottomUp] = [state.has('plumbing'), state.has('up')];
  const boxes = lastBoxes([samples, hasPlumbing, isBottomUp], () => new Boxes(report, samples, hasPlumbing, isBottomUp));
  const names = lastNames([report], () => report.frames.name.map((name) => name.toLowerCase()));
  const search = state.get('search')?.toLowerCase();
  const found = search ? names.map((name) => name.includes(search)) : null;
  showFlameControls(report, state, found && boxes.sumThrough(found));
  showFlame(report, boxes, state.get('zoom') ?? '', found ?? (owner ? names.map((_, frame) => frame === owner.key) : null));
}

/** @param {unknown} error */
function showFailure(error) {
  const state = currentState();
  const [key, undo] = state.has('names') ? ['names', 'Go on without lines'] : ['mark', 'Clear the mark'];
  const text = error instanceof Error ? error.message.trim() : String(error);
  const sentence = html('p', {}, html('b', {}, 'That failed: '), ...withCode(text));
  const retry = button('retry', 'Try again', refresh);
  fill('status', html('div', { class: 'notice failure' }, sentence, retry, state.has(key) && button('undo', undo, () => change({ [key]: '' }))));
}

/** Loads the profile that the URL asks for. One of the same kind stays on show meanwhile. */
async function refresh() {
  const state = currentState();
  const [address, request] = [addressOf(state), new AbortController()];
  loaded?.request.abort();
  const mine = (loaded = { address, request, report: address === loaded?.address ? loaded.report : undefined });
  const window = state.get('seconds') ?? `${CHURN_SECONDS}s`;
  const waiting = viewOf(state) === 'churn' ? `Watching allocations for ${window}. Have the program do its work now.` : 'Taking the profile. A large heap needs a few seconds.';
  fill('status', html('p', { class: 'loading' }, waiting));
  document.body.dataset.state = mine.report ? 'stale' : 'blank';
  try {
    const report = await load(address, request.signal);
    if (loaded !== mine) return;
    mine.report = report;
    document.body.dataset.state = 'ready';
    fill('status');
    show(report, currentState());
    performance.mark('shown');
  } catch (error) {
    if (loaded === mine) showFailure(error);
  }
}

function mark() {
  markNow().then((id) => change({ mark: id, zoom: '' }), showFailure);
}

function follow() {
  const state = currentState();
  showHeader(state, { refresh, mark });
  if (addressOf(state) !== loaded?.address) refresh();
  else if (loaded.report) show(loaded.report, state);
}

addEventListener('popstate', follow);
follow();
