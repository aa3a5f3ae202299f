// The viewer in Chromium, on live nodes and saved reports.

const assert = require('node:assert/strict');
const { once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const path = require('node:path');
const { before, test } = require('node:test');
const { setTimeout: sleep } = require('node:timers/promises');
const { open, owners, saved, shoot } = require('./pages.js');
const { program, ready, repository, run, start, work } = require('./support.js');

/** @typedef {import('playwright-core').Page} Page */

const [jeheap, demo] = ['JEHEAP', 'DEMO'].map(program);
/** The second leaks. @type {string[]} */
let fleet;

/** Growth takes some seconds to tell, and the demo's leak ends after half a minute. */
async function startFleet() {
  fleet = await Promise.all([[], ['--faulty'], []].map((flags) => start([demo, '--node', ...flags]).line()));
  await sleep(6000);
}

before(async () => {
  run('cc', '-g', path.join(repository, 'cli/tests/data/shapes.c'), '-o', 'shapes');
  await startFleet();
});

/**
 * @param {Page} page
 * @param {string} view
 */
async function choose(page, view) {
  await page.click(`#view-${view}`);
  await page.waitForSelector(`#view-${view}[aria-current]`);
  await ready(page);
}

test('a node opens on its leak, and an owner shows its callers and labels', async () => {
  const page = await open(`http://${fleet[1]}/`);
  assert.match(await page.innerText('#answer h2'), /^demo::node::load_session has grown/);
  assert.equal((await owners(page))[0], 'demo::node::load_session');
  await shoot(page, 'answer');
  assert.equal((await fetch(`http://${fleet[1]}/debug/pprof/mark`, { method: 'POST' })).status, 403);

  await page.click('#owners tbody th a');
  await page.waitForSelector('#owner h3');
  assert.match(await page.innerText('#owner'), /Live bytes over time[^]*Called from[^]*handle_request[^]*By tenant\s+acme[^]*By mean object size[^]*By age/);
  await shoot(page, 'owner');
  assert.match(await page.innerText('#keys'), /RSS[^]*load_session\s+▲/);
  await page.selectOption('#filter-tenant', 'globex');
  assert.equal((await owners(page))[0], 'demo::node::fill_cache');
  assert.doesNotMatch(await page.innerText('#keys'), /RSS/);
});

test('the flame graph works by keyboard, and a link shows the same', async () => {
  const page = await open(`http://${fleet[1]}/`);
  await page.keyboard.press('/');
  await page.keyboard.type('fill_c');
  assert.match(await page.innerText('#found'), /^\d\d MiB ±/);
  await page.locator('#up').press('Enter');
  for (const key of ['ArrowDown', 'ArrowRight', 'Enter']) await page.locator('canvas').press(key);
  assert.match(await page.innerText('#flame-focus'), /fill_cache$/);
  await shoot(page, 'zoomed');

  const colleague = await open(page.url(), { colorScheme: 'dark' });
  assert.match(await colleague.innerText('#flame-focus'), /fill_cache$/);
  assert.equal(await colleague.inputValue('#search'), 'fill_c');
  await colleague.click('#up');
  await colleague.click('#plumbing');
  await shoot(colleague, 'dark');
  await page.goBack();
  assert.match(await page.innerText('#flame-focus'), /all$/);
});

test('every view has its owner, and downloads as pprof', async () => {
  const page = await open(`http://${fleet[1]}/#seconds=1s`);
  for (const [view, owner] of Object.entries({ peak: 'load_session', leaks: 'load_session', churn: 'render_page', allocs: 'render_page' })) {
    await choose(page, view);
    assert.ok((await owners(page)).includes(`demo::node::${owner}`), view);
    await shoot(page, view);
  }
  const [download] = await Promise.all([page.waitForEvent('download'), page.click('#download')]);
  assert.match(run(jeheap, 'top', await download.path()), /^# alloc_space[^]*render_page/);
});

test('a narrow window needs no sideways scrolling', async () => {
  const page = await open(`http://${fleet[1]}/`, { viewport: { width: 380, height: 700 } });
  await page.click('#owners tbody th a');
  await page.waitForSelector('#owner h3');
  await shoot(page, 'narrow');
  assert.equal(await page.evaluate('document.documentElement.scrollWidth'), 380);
});

test('a fleet begins with the node that differs, served or saved', async () => {
  await startFleet();
  run(jeheap, 'view', ...fleet, '-o', 'fleet.html');
  for (const url of [await start([jeheap, 'view', ...fleet]).line(), saved('fleet.html')]) {
    const page = await open(url);
    assert.ok((await page.innerText('#answer h2')).startsWith(`${fleet[1]}: demo::node::load_session`));
    await shoot(page, 'fleet');
    assert.ok((await page.innerText('#timeline h3')).endsWith(fleet[1]));
    await page.selectOption('#filter-node', fleet[0]);
    assert.ok((await page.innerText('#timeline h3')).endsWith(fleet[0]));
    assert.equal((await owners(page))[0], 'demo::node::fill_cache');
    await choose(page, 'allocs');
    assert.equal((await owners(page))[0], 'demo::node::load_session');
  }
});

test('the agent serves it behind a token and a prefix, and compares with a mark', async (context) => {
  fs.writeFileSync(path.join(work, 'token'), 'sesame');
  const flags = ['--allocator', 'jemalloc', '--serve', '127.0.0.1:0', '--token-file', 'token', '--rate', '64KiB'];
  const host = start([jeheap, 'run', ...flags, '--', './shapes', 'catalog', 'pause', 'open', 'pause', 'close']);
  const node = new URL((await host.line('err')).split(' ').at(-1) ?? '');
  await host.line();
  assert.equal((await fetch(node)).status, 401);
  const proxy = http.createServer((request, response) => {
    const [, rest] = request.url?.split(/^\/admin(?=\/)/) ?? [];
    if (!rest) return void response.writeHead(404).end();
    const forwarded = http.request(new URL(rest, node), { method: request.method, headers: request.headers }, (answer) => {
      answer.pipe(response.writeHead(answer.statusCode ?? 500, answer.headers));
    });
    request.pipe(forwarded.on('error', () => response.destroy()));
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  context.after(() => proxy.close());
  const { port } = /** @type {import('node:net').AddressInfo} */ (proxy.address());
  const page = await open(`http://127.0.0.1:${port}/admin/`, { httpCredentials: { username: 'any', password: 'sesame' } });
  assert.equal((await owners(page))[0], 'load_catalog');

  await page.click('#mark');
  await page.waitForSelector('#unmark');
  await ready(page);
  assert.match(await page.innerText('#owners'), /Nothing has changed since the mark/);
  host.resume();
  await host.line();
  await page.click('#refresh');
  await ready(page);
  assert.match(await page.innerText('#owners tbody tr'), /^open_sessions[^]*\+1[1-3]\d MiB/);
  await shoot(page, 'since-the-mark');

  host.resume();
  await host.line();
  await page.click('#unmark');
  await ready(page);
  assert.match(await page.innerText('#answer h2'), /^open_sessions pins/);
  await page.click('text=See who pins the holes');
  await page.waitForSelector('#view-fragmentation[aria-current]');
  await ready(page);
  await page.click('#owners tbody th a');
  await page.waitForSelector('#owner >> text=/shapes.c:\\d+/');
  assert.equal(await page.locator('#lines').count(), 0, "the program's lines come unasked");
  await shoot(page, 'fragmentation');
});

test('two files compare as they do on the command line', async () => {
  run(jeheap, 'run', '-o', 'old.pb.gz', '--view', 'heap', '--', './shapes', 'catalog', 'open');
  run(jeheap, 'run', '-o', 'new.pb.gz', '--view', 'heap', '--', './shapes', 'catalog', 'catalog', 'open', 'close');
  run(jeheap, 'view', 'old.pb.gz', 'new.pb.gz', '-o', 'pair.html', '--source-dir', repository);
  const page = await open(saved('pair.html'));
  /** @type {{owner: string, value: number}[]} */
  const rows = JSON.parse(run(jeheap, 'diff', 'old.pb.gz', 'new.pb.gz', '--json', '--by', 'owner')).rows.slice(0, 2);
  assert.deepEqual((await owners(page)).slice(0, 2), rows.map((row) => row.owner));
  const shown = (await page.locator('#owners tbody b').allInnerTexts()).map((text) => parseFloat(text.replace('−', '-')));
  rows.forEach((row, at) => assert.ok(Math.abs(shown[at] - row.value / 2 ** 20) <= 0.5, `${shown}`));
  await page.click('#owners tbody th a');
  await page.waitForSelector('#owner code.source');
  assert.ok(await page.isHidden('#timeline'));
  await shoot(page, 'two-files');
});

test('a report from jeheap run shows names and labels as text', async () => {
  const text = '</script><img src=x onerror=alert(1)><!--';
  fs.writeFileSync(path.join(work, 'odd.py'), `def keep(): return bytearray(64 << 20)\nkeep.__code__ = keep.__code__.replace(co_qualname=${JSON.stringify(text)})\nkept = keep()\n`);
  run('env', `JEMALLOC_PROF_LABELS=tenant=${text}`, jeheap, 'run', '-o', 'odd.html', '--', '/usr/bin/python3', 'odd.py');
  const page = await open(saved('odd.html'));
  assert.equal((await owners(page))[0], text);
  await page.click('#owners tbody th a');
  await page.waitForSelector('#owner h3');
  assert.ok((await page.innerText('#owner')).includes(`By tenant\n${text}`));
  assert.equal(await page.locator('img').count(), 0);
  await shoot(page, 'odd-names');
});

test('paused, loading and failed states say what to do', async () => {
  const node = start([demo, '--node'], { _RJEM_MALLOC_CONF: 'prof_active:false' });
  const page = await open(`http://${await node.line()}/#seconds=2m`);
  assert.match(await page.innerText('#answer'), /paused[^]*resume/i);
  assert.match(await page.innerText('#owners'), /no samples/);
  await shoot(page, 'paused');
  await page.click('#view-churn');
  await page.waitForSelector('#status >> text=Have the program do its work now');
  await shoot(page, 'loading');
  await node.stop();
  await page.waitForSelector('#retry');
  assert.match(await page.innerText('#status'), /Check that the process still runs/);
  await shoot(page, 'failed');
});
