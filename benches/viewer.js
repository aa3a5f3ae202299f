// The viewer in Chromium beside `go tool pprof -http`, on a profile of 100,000 stacks.
// It needs Chromium, Go, and the packages of .ci/javascript:
//
//   JEHEAP=target/release/jeheap NODE_PATH=.ci/javascript/node_modules node benches/viewer.js

const fs = require('node:fs');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const { launch, program, ready, run, start, stopAll, work } = require('../viewer/checks/support.js');

/** @typedef {import('playwright-core').Page} Page */

const STACKS = 100_000;
const FUNCTIONS = 2000;
const DEPTH = 30;
const ROUNDS = 5;
const PATIENCE_MS = 60_000;

/** A program in which each function may call four others, and whose paths part at every third call. */
function source() {
  const names = Array.from({ length: FUNCTIONS }, (_, at) => `step_${at}`);
  const body = (/** @type {string} */ name, /** @type {number} */ at) => {
    const callees = [1, 2, 3, 4].map((turn) => names[(at * 31 + turn * 577) % FUNCTIONS]);
    return `void ${name}(unsigned path, int depth) {
      static void (*const callees[])(unsigned, int) = {${callees}};
      if (depth == 0) kept = malloc(4096 + ${at} * 8);
      else if (depth % 3) callees[0](path, depth - 1);
      else callees[path & 3](path >> 2, depth - 1);
    }`;
  };
  return `#include <stdlib.h>
    void *volatile kept;
    ${names.map((name) => `void ${name}(unsigned, int);`).join('\n')}
    ${names.map(body).join('\n')}
    int main(void) { for (unsigned n = 0; n < ${STACKS}; n++) step_0(n * 7919 % 1048576, ${DEPTH}); }`;
}

const PAINTED = 'new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))';

/**
 * Milliseconds from the start of a script in the page until its result has been painted.
 * @param {Page} page
 * @param {string} script
 * @returns {Promise<number>}
 */
function timed(page, script) {
  return page.evaluate(`(async () => { const start = performance.now(); ${script}; return await ${PAINTED} - start; })()`);
}

const search = (/** @type {string} */ text) =>
  `const box = document.getElementById('search'); box.value = '${text}'; box.dispatchEvent(new Event('input'))`;

/**
 * @param {Page} page
 * @param {string} url
 */
async function ours(page, url) {
  await page.goto(url);
  await ready(page);
  /** @type {number} */
  const painted = await page.evaluate(PAINTED);
  const arrived = Number(await page.evaluate("performance.getEntriesByType('navigation')[0].responseEnd"));
  const click = `const canvas = document.querySelector('canvas'), { left, top } = canvas.getBoundingClientRect();
    canvas.dispatchEvent(new MouseEvent('click', { clientX: left + 5, clientY: top + 22 * 6.5 }))`;
  const searched = await timed(page, search('step_12'));
  const zoomed = await timed(page, click);
  if (!page.url().includes('zoom=')) throw new Error('the click did not zoom');
  return [painted, painted - arrived, zoomed, searched];
}

/**
 * @param {Page} page
 * @param {string} url
 */
async function pprof(page, url) {
  await page.goto(url, { timeout: PATIENCE_MS });
  /** @type {number} */
  const painted = await page.evaluate(PAINTED);
  const arrived = Number(await page.evaluate("performance.getEntriesByType('navigation')[0].responseEnd"));
  const frame = "[...document.querySelectorAll('#stack-chart .boxbg, #chart g.frame')].at(6)";
  // Its search box waits 300 ms for more keys, which would not be fair to count.
  const searched = await timed(page, `const later = setTimeout; setTimeout = (work) => work(); ${search('step_12')}; setTimeout = later`);
  const zoomed = await timed(page, `${frame}.dispatchEvent(new MouseEvent('click', { bubbles: true }))`);
  return [painted, painted - arrived, zoomed, searched];
}

async function main() {
  const jeheap = program('JEHEAP');
  fs.writeFileSync(path.join(work, 'app.c'), source());
  run('cc', 'app.c', '-o', 'app');
  run(jeheap, 'run', '--rate', '256', '--view', 'heap', '-o', 'app.pb.gz', '--', './app');
  const stacks = run(jeheap, 'convert', '--to', 'folded', 'app.pb.gz').split('\n').length - 1;
  const started = performance.now();
  const view = await start([jeheap, 'view', 'app.pb.gz']).line();
  console.log(`${stacks} stacks; jeheap view listens after ${(performance.now() - started).toFixed(0)} ms`);
  const tool = path.join(run('go', 'env', 'GOTOOLDIR').trim(), 'pprof');
  const server = start([tool, '-no_browser', '-symbolize=none', '-http=127.0.0.1:16060', 'app.pb.gz']);
  while (!(await server.line('err')).includes('Serving'));
  await sleep(1000);

  const browser = await launch();
  console.log('\n| ms, median | First screen, from the request | From the arrival of its data | Zoom | Search |\n|---|---|---|---|---|');
  /** @type {[string, typeof ours, string][]} */
  const tools = [
    ['jeheap view', ours, view],
    ['go tool pprof -http', pprof, 'http://127.0.0.1:16060/ui/flamegraph'],
  ];
  for (const [name, measure, url] of tools) {
    /** @type {number[][]} */
    const rounds = [];
    try {
      for (let round = 0; round < ROUNDS; round++) {
        const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
        rounds.push(await measure(page, url));
        await page.close();
      }
    } catch (error) {
      if (!(error instanceof Error && error.name === 'TimeoutError')) throw error;
      console.log(`| ${name} | not loaded after ${PATIENCE_MS} | | | |`);
      continue;
    }
    const medians = rounds[0].map((_, at) => rounds.map((round) => round[at]).sort((a, b) => a - b)[ROUNDS >> 1]);
    console.log(`| ${name} | ${medians.map((ms) => ms.toFixed(0)).join(' | ')} |`);
  }
  await browser.close();
}

main().finally(stopAll);
