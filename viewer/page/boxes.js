// The boxes of a flame graph. Children are made when they are first asked for, since most boxes
// of a large profile are too narrow ever to be drawn.

/** @import {Report} from './types.js' */

/**
 * @typedef {object} Box
 * @property {number} frame -1 for the root.
 * @property {number} value
 * @property {number} variance
 * @property {number} width The value; in a difference, growth and shrinkage both add to it.
 * @property {Box | null} parent
 * @property {number[]} leaves The stacks that go through it, by their leaves in the report's tree.
 * @property {Box[]} [children]
 */

export class Boxes {
  /**
   * @param {Report} report
   * @param {number[]} samples
   * @param {boolean} hasPlumbing
   * @param {boolean} isBottomUp
   */
  constructor(report, samples, hasPlumbing, isBottomUp) {
    const { parent } = report.tree;
    const ends = hasPlumbing ? report.samples.stack : report.samples.path;
    this.tree = report.tree;
    this.isBottomUp = isBottomUp;
    /** These three are by node. From the top down, each node's include those of its callees. */
    this.values = new Float64Array(parent.length);
    this.variances = new Float64Array(parent.length);
    for (const at of samples) {
      this.values[ends[at]] += report.samples.value[at];
      this.variances[ends[at]] += report.samples.error[at] ** 2;
    }
    this.widths = this.values.map(Math.abs);
    /** Each stack's own sums. */
    this.own = { values: this.values.slice(), variances: this.variances.slice() };
    this.leaves = [];
    for (let node = 0; node < parent.length; node++) if (this.variances[node] || this.widths[node]) this.leaves.push(node);

    /** The tree's nodes as lists of siblings. 0 ends one. */
    this.firstChild = new Int32Array(parent.length);
    this.nextSibling = new Int32Array(parent.length);
    /** From the bottom up, how far each leaf's stack has been followed. */
    this.cursors = new Int32Array(isBottomUp ? parent.length : 0);
    if (isBottomUp) for (const leaf of this.leaves) this.cursors[leaf] = leaf;
    else this.addUp();
    this.root = this.box(-1, null, isBottomUp ? this.leaves : [0]);
  }

  addUp() {
    for (let node = this.values.length - 1; node > 0; node--) {
      const caller = this.tree.parent[node];
      this.values[caller] += this.values[node];
      this.variances[caller] += this.variances[node];
      this.widths[caller] += this.widths[node];
      this.nextSibling[node] = this.firstChild[caller];
      this.firstChild[caller] = node;
    }
  }

  /**
   * @param {number} frame
   * @param {Box | null} parent
   * @param {number[]} leaves From the top down, the one node that has their sums.
   * @returns {Box}
   */
  box(frame, parent, leaves) {
    const box = { frame, parent, leaves, value: 0, variance: 0, width: 0 };
    for (const node of leaves) {
      box.value += this.values[node];
      box.variance += this.variances[node];
      box.width += this.widths[node];
    }
    return box;
  }

  /**
   * The widest first.
   * @param {Box} box
   */
  childrenOf(box) {
    if (!box.children) {
      const all = this.isBottomUp ? this.callers(box) : this.callees(box);
      box.children = all.filter((child) => child.width > 0).sort((a, b) => b.width - a.width);
    }
    return box.children;
  }

  /** @param {Box} box */
  callees(box) {
    const found = [];
    for (let node = this.firstChild[box.leaves[0]]; node; node = this.nextSibling[node]) {
      found.push(this.box(this.tree.frame[node], box, [node]));
    }
    return found;
  }

  /** @param {Box} box */
  callers(box) {
    /** @type {Map<number, number[]>} */
    const byFrame = new Map();
    for (const leaf of box.leaves) {
      const node = this.cursors[leaf];
      if (!node) continue;
      this.cursors[leaf] = this.tree.parent[node];
      const leaves = byFrame.get(this.tree.frame[node]);
      if (leaves) leaves.push(leaf);
      else byFrame.set(this.tree.frame[node], [leaf]);
    }
    return [...byFrame].map(([frame, leaves]) => this.box(frame, box, leaves));
  }

  /**
   * The sum of the stacks that have any of these frames.
   * @param {boolean[]} matches By frame.
   */
  sumThrough(matches) {
    const { parent, frame } = this.tree;
    const isThrough = new Uint8Array(parent.length);
    for (let node = 1; node < parent.length; node++) isThrough[node] = isThrough[parent[node]] || Number(matches[frame[node]]);
    const sum = { value: 0, variance: 0 };
    for (const leaf of this.leaves.filter((node) => isThrough[node])) {
      sum.value += this.own.values[leaf];
      sum.variance += this.own.variances[leaf];
    }
    return sum;
  }
}
