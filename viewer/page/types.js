// The shapes of the page's data. This file has no code, and is not part of the page.

/**
 * One profile, as `profile/src/reports/viewer/` writes it. Sizes are bytes.
 * @typedef {object} Report
 * @property {string} program The executable's name, or empty.
 * @property {string} headline The answer, for a profile with no `nodes`.
 * @property {string[]} caveats What the profile lacks, where that may change the answer.
 * @property {{kind: string, note: string, bytes: number | null, matters: boolean}[]} gaps All that it lacks.
 * @property {string[]} notes What else limits the answer.
 * @property {string[]} facts
 * @property {boolean} isDiff
 * @property {number} noise A change within this many standard errors is noise.
 * @property {number} span Seconds since sampling began, if the samples have ages; or else 0.
 * @property {number | null} time Unix seconds.
 * @property {Node[]} nodes The one that is least like the others comes first.
 * @property {Growth[]} growth For each timeline of a profile with no `nodes`.
 * @property {Timeline[]} timelines One for each node that has one.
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
 * What a node held over its life. The lists of numbers are as long as `times`.
 * @typedef {object} Timeline
 * @property {string} node
 * @property {number} start Unix seconds.
 * @property {number[]} times Seconds since `start`. There are at least two, and they crowd towards the end.
 * @property {number | null} peak The point that is there because the heap was largest then.
 * @property {(number | null)[]} rss Null where it was not noted, as at `peak`.
 * @property {number | null} limit The cgroup's.
 * @property {boolean} hasEnded Whether it is of a run that is over.
 * @property {{owner: number | null, labels: [string, string][], bytes: number[]}[]} rows An owner is a frame.
 * @property {number} pooled How many small rows are summed in the last, which has no owner or labels.
 */

/** @typedef {[number, number][]} Curve Points: a share of the width, and bytes. */

/** @typedef {{owner: string, bytes_per_second: number, since: number, in_steps: boolean}} Growing */

/**
 * As in `jeheap why --json`.
 * @typedef {object} Growth
 * @property {string} node
 * @property {Growing[] | null} growing
 * @property {{where: string, bytes_per_second: number, seconds: number} | null} growing_outside
 * @property {string | null} growth_remark
 */

/** @typedef {Growth & Answer} Node */

/**
 * The rest of a node in `jeheap why --json`.
 * @typedef {object} Answer
 * @property {number | null} rss
 * @property {number} [peak_rss] There for a run, whose `rss` and `parts` are from near that peak.
 * @property {number | null} limit
 * @property {Record<string, number | null>} parts A part that could not be counted is null.
 * @property {object} [glibc] There if glibc's heap was walked. Its holes have no owners.
 * @property {string} verdict
 * @property {string} answer
 * @property {string} next_step
 * @property {{name: string, value: number}[]} mappings
 * @property {number | null} wait_seconds
 * @property {boolean} is_steady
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
