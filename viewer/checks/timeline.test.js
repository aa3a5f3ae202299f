// The chart of memory over time. Its details are checked on a made-up timeline, whose figures are exact.

const assert = require('node:assert/strict');
const fs = require('node:fs');
const path = require('node:path');
const { before, test } = require('node:test');
const { open, owners, saved, shoot } = require('./pages.js');
const { program, repository, run, work } = require('./support.js');

/** @typedef {import('playwright-core').Page} Page */

const jeheap = program('JEHEAP');
const [MIB, HOUR, DAY] = [2 ** 20, 3600, 86400];
const LIFE = 90 * DAY;
const ODD_NAME = '<img src=x>';
/** How long before the end each point is. The peak is at 50 days, and RSS was not noted at 30. */
const AGES = [...[80, 70, 60, 50, 40, 30, 20, 10, 5, 2, 1].map((days) => days * DAY), ...[12, 6, 2, 1, 0.75, 0.5, 0.25, 0].map((hours) => hours * HOUR)];
const [PEAK, UNNOTED] = [3, 5];

before(() => {
  run('cc', '-g', path.join(repository, 'cli/tests/data/shapes.c'), '-o', 'shapes');
  run(jeheap, 'run', '-o', 'run.html', '--', './shapes', 'catalog', 'open');
});

/**
 * The run's page, as if it were of a server that began to leak an hour ago. Gives its URL.
 * @param {number} limit
 */
function oldServer(limit) {
  const rewrite = (/** @type {string} */ json) => {
    const report = JSON.parse(json);
    const row = (/** @type {string} */ name, /** @type {string} */ tenant, /** @type {(age: number) => number} */ mebibytes) => {
      const { frames } = report;
      if (!frames.name.includes(name)) Object.entries({ name, short: '', kind: 0 }).forEach(([key, value]) => frames[key].push(value));
      return { owner: frames.name.indexOf(name), labels: [['tenant', tenant]], bytes: AGES.map((age) => MIB * mebibytes(age)) };
    };
    const rows = [
      row('load_catalog', 'globex', () => 100),
      row('open_sessions', 'acme', (age) => 200 * Math.max(0, 1 - age / HOUR)),
      row(ODD_NAME, 'acme', (age) => (age === AGES[PEAK] ? 600 : 0)),
      ...[14, 13, 12, 11, 10].map((size) => row(`small_${size}`, 'globex', () => size)),
    ];
    const rss = AGES.map((_, at) => ([PEAK, UNNOTED].includes(at) ? null : rows.reduce((sum, { bytes }) => sum + bytes[at], 40 * MIB)));
    const times = AGES.map((age) => LIFE - age);
    report.timelines = [{ node: '', start: report.time - LIFE, times, peak: PEAK, rss, limit, hasEnded: false, pooled: 0, rows }];
    const growing = [{ owner: 'open_sessions', bytes_per_second: (200 * MIB) / HOUR, since: report.time - HOUR, in_steps: false }];
    const outside = { where: 'outside the sampled heap', bytes_per_second: MIB, seconds: 60 };
    Object.assign(report.nodes[0], { growing, growing_outside: outside, growth_remark: 'It is too early to tell.' });
    return JSON.stringify(report).replaceAll('<', '\\u003c');
  };
  const page = fs.readFileSync(path.join(work, 'run.html'), 'utf8');
  fs.writeFileSync(path.join(work, 'server.html'), page.replace(/(?<=id="part-peak">).*(?=<\/script>)/, rewrite));
  return saved('server.html');
}

/** @param {Page} page */
async function legend(page) {
  return (await page.innerText('#readings')).replace(/\s+/g, ' ');
}

test("a run's page has the chart, and says what grew", async () => {
  const page = await open(saved('run.html'));
  assert.match(await legend(page), /Sampled heap.*open_sessions/);
  assert.ok(await page.locator('#answer .news').count());
  assert.equal(await page.locator('#owners .curve svg').count(), (await owners(page)).length);
  await page.click('#owners tbody th a');
  await page.waitForSelector('#plot .lit');
  assert.doesNotMatch(await page.innerText('#owner'), /By age/);
  await shoot(page, 'run');
});

test('it shows the peak, a gap in RSS, a near limit, and the values under the pointer', async () => {
  const page = await open(oldServer(1024 * MIB));
  assert.match(await page.innerText('#answer'), /open_sessions grows: \+3.3 MiB\/min for 60 min[^]*RSS grows, outside the sampled heap[^]*too early/);
  assert.match(await legend(page), /^50.0 days ago \(peak\) .* Limit 1.0 GiB RSS not noted Sampled heap 760 MiB open_sessions ▲ 0 B <img src=x> 600 MiB .* All others 21 MiB$/);
  assert.equal(await page.textContent('#plot .peak'), 'peak 760 MiB');
  assert.equal(await page.textContent('#plot .limit'), 'limit 1.0 GiB');
  assert.equal(await page.locator('#plot path.rss').count(), 2);
  assert.equal(await page.locator('img').count(), 0);
  await shoot(page, 'months');
  const width = (await page.locator('#plot').boundingBox())?.width ?? 0;
  await page.hover('#plot', { position: { x: width - 2, y: 50 } });
  assert.match(await legend(page), /^Now .* RSS 400 MiB Sampled heap 360 MiB open_sessions ▲ 200 MiB/);
  await page.click('summary');
  assert.equal(await page.locator('#figures tbody tr').count(), AGES.length);
});

test('the last hour fills the chart, a far limit is only said, and a link shows the same', async () => {
  const first = await open(oldServer(64 * 1024 * MIB));
  const colour = await first.locator('#keys a:has-text("load_catalog") i').getAttribute('style');
  await first.click('#last-3600');
  const page = await open(first.url(), { colorScheme: 'dark' });
  assert.match(await legend(page), /^Now .* Limit, far above the chart 64 GiB/);
  assert.doesNotMatch(await legend(page), /img/);
  assert.match((await page.textContent('#plot .axis')) ?? '', /400 MiBnow.*−60 minTime/);
  assert.equal(await page.locator('#plot .limit, #plot .peak').count(), 0);
  assert.equal(await page.locator('#keys a:has-text("load_catalog") i').getAttribute('style'), colour);
  assert.match(await page.innerText('#owners thead'), /Last 60 min/);
  await shoot(page, 'last-hour');
});

test('a band, its key or the keyboard chooses an owner, also one that has no samples', async () => {
  const page = await open(oldServer(1024 * MIB));
  await page.click('#plot [data-band="1"]');
  assert.equal(await page.innerText('#owner h3'), 'load_catalog');
  assert.match(await page.innerText('#owners .chosen'), /^load_catalog/);
  assert.equal(await page.getAttribute('#plot .lit', 'data-band'), '1');
  await page.click('#keys a:has-text("img")');
  await page.waitForSelector('#owner >> text=no samples in this view');
  assert.match(await page.innerText('#owner'), /^<img src=x>[^]*up to 600 MiB/);

  await page.mouse.move(0, 0);
  for (const key of ['End', 'ArrowLeft', 'ArrowDown', 'Enter']) await page.locator('#plot').press(key);
  assert.equal(await page.textContent('#plot-focus'), '15 min ago: open_sessions 150 MiB');
  assert.equal(await page.innerText('#owner h3'), 'open_sessions');
  await page.keyboard.press('Escape');
  assert.equal(await page.locator('#owner h3, #plot .lit').count(), 0);
});

test("a label's filter leaves out RSS and the limit, and says so", async () => {
  const page = await open(`${oldServer(1024 * MIB)}#label.tenant=acme`, { viewport: { width: 380, height: 700 } });
  assert.match(await legend(page), /With these labels 600 MiB open_sessions ▲ 0 B <img src=x> 600 MiB$/);
  assert.equal(await page.locator('#plot .rss, #plot .limit').count(), 0);
  assert.match(await page.innerText('#omissions'), /whole node's/);
  await page.click('summary');
  assert.equal(await page.evaluate('document.documentElement.scrollWidth'), 380);
  await shoot(page, 'one-tenant');
});

test('a file with no timeline has no chart, and curves only if it has ages', async () => {
  for (const [name, hasAges] of Object.entries({ why: true, node: false })) {
    run(jeheap, 'view', path.join(repository, `cli/tests/data/saved/v1/${name}.pb.gz`), '-o', `${name}.html`);
    const page = await open(saved(`${name}.html`));
    assert.ok(await page.isHidden('#timeline'));
    await page.click('#owners tbody th a');
    await page.waitForSelector('#owner h3');
    assert.equal(/Bytes that survive[^]*By age/.test(await page.innerText('#owner')), hasAges, name);
  }
});
