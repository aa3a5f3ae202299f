// The shapes of the page's data. This file has no code, and is not part of the page.

/**
 * One profile, as `profile/src/reports/viewer/` writes it. Sizes are bytes.
 * @typedef {object} Report
 * @property {string} program The executable's name, or empty.
 * @property {string} headline The answer, for a profile with no `nodes`.
 * @property {string[]} notes What limits the answer.
 * @property {string[]} facts
 * @property {boolean} isDiff
 * @property {number} noise A change within this many standard errors is noise.
 * @property {number} span Seconds since sampling began, if the samples have ages; or else 0.
 * @property {number | null} time Unix seconds.
 * @property {Node[]} nodes The one that is least like the others comes first.
 * @property {{name: string[], short: string[], kind: number[]}} frames `short` may be empty.
 * @property {{parent: number[], frame: number[]}} tree Calls. 0 is the root, and parents come first.
 * @property {Call[]} calls
 * @property {[string, string][][]} labels
 * @property {Samples} samples
 * @property {Record<string, Record<string, string>>} sources Text, by file and line.
 */

/**
 * An owner's frame, and the via, the file and the line of a call that it makes. Unknown is '' or 0.
 * @typedef {[number, string, string, number]} Call
 */

/**
 * Columns of equal length.
 * @typedef {object} Samples
 * @property {number[]} stack The leaf in `tree` of the whole stack.
 * @property {number[]} path The same without plumbing, where the leaf is the owner.
 * @property {number[]} call
 * @property {number[]} labels
 * @property {number[]} value
 * @property {number[]} error
 * @property {number[]} size The objects' mean size, or 0.
 * @property {number[]} age In milliseconds. It is empty unless there is a `span`.
 */

/**
 * As in `jeheap why --json`.
 * @typedef {object} Node
 * @property {string} node
 * @property {number | null} rss
 * @property {number | null} limit
 * @property {Record<string, number | null>} parts A part that could not be counted is null.
 * @property {object} [glibc] There if glibc's heap was walked. Its holes have no owners.
 * @property {string} verdict
 * @property {string} answer
 * @property {string} next_step
 * @property {{name: string, value: number}[]} mappings
 * @property {{owner: string, bytes_per_second: number, since: number}[] | null} growing
 * @property {string[]} notes
 */

/**
 * @typedef {object} Settings
 * @property {boolean} isLive Whether profiles are fetched, and not in the page.
 * @property {string[]} views
 * @property {boolean} [isPair] Whether the page holds two files, and so their difference too.
 * @property {string} [title]
 */

/** @typedef {{value: number, variance: number}} Sum */

export {};
