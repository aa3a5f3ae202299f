// What the page shows. All of it is in the URL's fragment, so that a link shows the same.
//
// view, mark, seconds, older_than, after and names say which profile. The rest say how to show it:
// owner, last, zoom, search, up, plumbing, sum, and label.KEY for each filter.

const FILTER = 'label.';

export function currentState() {
  return new URLSearchParams(location.hash.slice(1));
}

/**
 * An empty value removes its key.
 * @param {Record<string, string>} changes
 */
export function linkTo(changes) {
  const state = currentState();
  for (const [key, value] of Object.entries(changes)) {
    if (value) state.set(key, value);
    else state.delete(key);
  }
  return `#${state}`;
}

/**
 * @param {Record<string, string>} changes
 * @param {boolean} isStep Whether the back button is to undo it.
 */
export function change(changes, isStep = true) {
  history[isStep ? 'pushState' : 'replaceState'](null, '', linkTo(changes));
  dispatchEvent(new Event('popstate'));
}

/**
 * The value that each filtered label must have.
 * @param {URLSearchParams} state
 */
export function filtersOf(state) {
  const filters = [...state].filter(([key]) => key.startsWith(FILTER));
  return new Map(filters.map(([key, value]) => [key.slice(FILTER.length), value]));
}

/**
 * The change that filters by a label, or with no value, stops that.
 * @param {string} key
 * @param {string} value
 */
export function filterBy(key, value) {
  return { [FILTER + key]: value };
}

/**
 * A few letters that stand for a name in a link, whatever profile it is opened on (FNV-1a).
 * @param {string} name
 */
export function tagOf(name) {
  let hash = 0x811c9dc5;
  for (let at = 0; at < name.length; at++) hash = Math.imul(hash ^ name.charCodeAt(at), 0x01000193);
  return (hash >>> 4).toString(36);
}
