// The tabs, buttons and filters.

import { button, byId, fill, html } from './dom.js';
import { CHURN_SECONDS, addressOf, canCompare, pprofLink, settings, viewOf } from './source.js';
import { change, filterBy, filtersOf, linkTo } from './state.js';
import { byLabel, labelKeys } from './sums.js';
import { amount } from './units.js';

/** @import {Report, Sum} from './types.js' */

/** @type {Record<string, string[]>} */
const TABS = {
  why: ['Live', 'Where is RSS, and what is growing?'],
  peak: ['Peak', 'What made the peak?'],
  leaks: ['Leaks', 'What is old and still here?'],
  churn: ['Churn', 'What is allocated and soon freed?'],
  allocs: ['Allocations', 'What has been allocated, freed or not?'],
  fragmentation: ['Fragmentation', 'Whose objects pin pages that are mostly free?'],
  mapped: ['Mappings', 'Who has mapped memory, or started threads?'],
};
/** A filter offers this many of a label's values, the largest. */
const MOST_VALUES = 200;

/**
 * @param {URLSearchParams} state
 * @param {{refresh: () => void, mark: () => void}} actions
 */
export function showHeader(state, actions) {
  const shown = viewOf(state);
  const tab = (/** @type {string} */ view) => {
    // A view's own labels are in no other.
    const dropped = ['age', 'lifetime', 'size'].map((key) => filterBy(key, ''));
    const href = linkTo(Object.assign({ view, zoom: '' }, ...dropped));
    return html('a', { id: `view-${view}`, href, title: TABS[view][1], 'aria-current': view === shown && 'page' }, TABS[view][0]);
  };
  fill('views', ...settings.views.map(tab));

  const mark = settings.isLive && canCompare(shown) && state.get('mark');
  const download = () => html('a', { href: pprofLink(addressOf(state)), download: `${shown}.pb.gz` }).click();
  fill(
    'actions',
    mark && html('span', { class: 'quiet' }, `Since ${new Date(Number(mark)).toLocaleTimeString()}`),
    settings.isLive && button('refresh', 'Refresh', actions.refresh),
    settings.isLive && canCompare(shown) && button('mark', mark ? 'Mark again' : 'Mark now', actions.mark),
    mark && button('unmark', 'Clear the mark', () => change({ mark: '', zoom: '' })),
    settings.isPair && button('sum', state.has('sum') ? 'Compare the two files' : 'Show their sum', () => change({ sum: state.has('sum') ? '' : '1' })),
    button('download', 'Download pprof', download),
  );
}

/**
 * @param {string} id
 * @param {string} title
 * @param {string} chosen
 * @param {string[][]} options Each value with its text.
 * @param {(value: string) => Record<string, string>} changes
 */
function choice(id, title, chosen, options, changes) {
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  const items = all.map(([value, text]) => html('option', { value, selected: value === chosen }, text));
  const select = html('select', { id, class: chosen && 'set', change: () => change(changes(select.value)) }, ...items);
  return html('label', {}, `${title} `, select);
}

/**
 * What a live source can be asked for in this view.
 * @param {URLSearchParams} state
 */
function parameters(state) {
  const times = (/** @type {string} */ key, /** @type {string} */ title, /** @type {string[]} */ values) =>
    choice(key, title, state.get(key) ?? '', values.map((value, at) => [at ? value : '', value]), (value) => ({ [key]: value }));
  const view = settings.isLive && viewOf(state);
  if (view === 'churn') return [times('seconds', 'Watch for', [`${CHURN_SECONDS}s`, '1s', '30s', '2m'])];
  if (view !== 'leaks') return [];
  return [times('older_than', 'Older than', ['0s', '10s', '1m', '10m', '1h', '1d']), times('after', 'Leave out the first', ['0s', '10s', '1m', '10m', '1h'])];
}

/**
 * @param {Report} report
 * @param {URLSearchParams} state
 */
export function showFilters(report, state) {
  const filters = filtersOf(state);
  const everything = [...report.samples.value.keys()];
  const filter = (/** @type {string} */ key) => {
    const groups = byLabel(report, everything, key);
    const values = groups.filter((group) => group.key).slice(0, MOST_VALUES);
    const options = values.map((group) => [group.key, `${group.key} (${amount(group, report.isDiff)[0]})`]);
    const isUseful = groups.length > 1 || filters.has(key);
    return isUseful && choice(`filter-${key}`, key, filters.get(key) ?? '', [['', 'all'], ...options], (value) => filterBy(key, value));
  };
  fill('filters', ...parameters(state), ...[...new Set([...labelKeys(report), ...filters.keys()])].map(filter));
}

const searchBox = html('input', {
  id: 'search',
  type: 'search',
  placeholder: 'Search frames',
  'aria-label': 'Search frames',
  input: () => change({ search: searchBox.value }, false),
});
fill('flame-controls', html('h3', {}, 'Flame graph'), searchBox, html('span', { id: 'found', role: 'status' }), html('span', { id: 'flame-buttons' }));

addEventListener('keydown', (event) => {
  if (event.key === '/' && event.target !== searchBox && !byId('flame').hidden) {
    event.preventDefault();
    searchBox.focus();
  }
});

/**
 * @param {Report} report
 * @param {URLSearchParams} state
 * @param {Sum | null} found The sum of the stacks that match the search, if there is one.
 */
export function showFlameControls(report, state, found) {
  const toggle = (/** @type {string} */ key, /** @type {string} */ text) =>
    button(key, text, () => change({ [key]: state.has(key) ? '' : '1', zoom: '' }), state.has(key));
  searchBox.value = state.get('search') ?? '';
  const nothing = state.has('plumbing') ? 'No frame matches.' : 'No frame matches. Try with plumbing.';
  fill('found', found && (found.value || found.variance ? `${amount(found, report.isDiff).join(' ')} in matching stacks` : nothing));
  fill('flame-buttons', state.has('zoom') && button('unzoom', 'Zoom out', () => change({ zoom: '' })), toggle('up', 'Bottom-up'), toggle('plumbing', 'Show plumbing'));
}
