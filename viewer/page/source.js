// Where profiles come from: the routes beside the page, or its own parts.
//
// The part `settings` is a Settings. A saved page also has, for each of its views, the parts VIEW, a
// Report, and VIEW-pprof, in base64. A pair of files has the same for VIEW-diff.

/** @import {Report, Settings} from './types.js' */

/** @param {string} name */
function readPart(name) {
  return JSON.parse(document.getElementById(`part-${name}`)?.textContent ?? 'null');
}

/** @type {Settings} */
export const settings = readPart('settings') ?? {
  isLive: true,
  views: ['why', 'peak', 'leaks', 'churn', 'allocs', 'fragmentation'],
};

export const CHURN_SECONDS = '5';

/** @param {URLSearchParams} state */
export function viewOf(state) {
  return settings.views.find((view) => view === state.get('view')) ?? settings.views[0];
}

/** @param {string} view */
export function canCompare(view) {
  return settings.isLive ? view === 'why' || view === 'allocs' : Boolean(settings.isPair);
}

/**
 * The URL of the state's profile as pprof, or the name of its part.
 * @param {URLSearchParams} state
 */
export function addressOf(state) {
  const view = viewOf(state);
  if (!settings.isLive) return settings.isPair && !state.has('sum') ? `${view}-diff` : view;
  const keys = ['names', ...(view === 'leaks' ? ['older_than', 'after'] : []), ...(canCompare(view) ? ['mark'] : [])];
  const query = new URLSearchParams([...state].filter(([key]) => keys.includes(key)));
  if (view === 'churn') query.set('seconds', state.get('seconds') ?? CHURN_SECONDS);
  return `${view === 'why' && query.has('mark') ? 'heap' : view}?${query}`;
}

/**
 * Fails with a sentence that says what to do.
 * @param {string} address
 * @param {RequestInit} options
 */
async function ask(address, options) {
  // fetch refuses a URL with a password in it, which the page's own may have.
  const response = await fetch(new URL(address, location.origin + location.pathname), options).catch(() => {
    throw new Error('There is no answer. Check that the process still runs, and that you can reach it.');
  });
  if (response.ok) return response.text();
  const isText = response.headers.get('content-type')?.startsWith('text/plain');
  throw new Error(isText ? await response.text() : `A proxy answered with HTTP ${response.status}. Check its log.`);
}

/**
 * @param {string} address
 * @param {AbortSignal} signal
 * @returns {Promise<Report>}
 */
export async function load(address, signal) {
  const text = settings.isLive ? await ask(`${address}&format=viewer`, { signal }) : null;
  performance.mark('arrived');
  return text === null ? readPart(address) : JSON.parse(text);
}

/** Has the server keep the heap as it is now, and gives that mark's number: its time in milliseconds. */
export async function markNow() {
  return (await ask('mark', { method: 'POST', headers: { 'X-Viewer': '1' } })).trim();
}

/** @param {string} address */
export function pprofLink(address) {
  return settings.isLive ? address : `data:application/octet-stream;base64,${readPart(`${address}-pprof`)}`;
}
