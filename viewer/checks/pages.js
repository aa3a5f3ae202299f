// Gives a file of checks its Chromium, and fails any check whose page misbehaves. Pictures go to SHOTS.

const assert = require('node:assert/strict');
const path = require('node:path');
const { after, afterEach, before } = require('node:test');
const { launch, program, ready, stopAll, work } = require('./support.js');

/** @typedef {import('playwright-core').Page} Page */

const shots = program('SHOTS');
/** @type {import('playwright-core').Browser} */
let browser;
/** Script errors, breaches of the page's policy, and requests to other places. @type {string[]} */
const faults = [];

before(async () => {
  browser = await launch();
});

afterEach(async () => {
  await Promise.all(browser.contexts().map((context) => context.close()));
  assert.deepEqual(faults.splice(0), []);
});

after(async () => {
  await browser.close();
  stopAll();
});

/**
 * @param {string} url
 * @param {import('playwright-core').BrowserContextOptions} options
 */
async function open(url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
  page.on('pageerror', (error) => faults.push(String(error)));
  page.on('console', (message) => /Content.Security|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on('request', (request) => [new URL(url).host, ''].includes(new URL(request.url()).host) || faults.push(request.url()));
  await page.goto(url);
  await ready(page);
  return page;
}

/**
 * @param {Page} page
 * @param {string} name
 */
function shoot(page, name) {
  return page.screenshot({ path: path.join(shots, `${name}.png`), fullPage: true });
}

/** @param {Page} page */
function owners(page) {
  return page.locator('#owners tbody th a').evaluateAll((links) => links.map((link) => link.getAttribute('title')));
}

/** @param {string} file */
function saved(file) {
  return `file://${path.join(work, file)}`;
}

module.exports = { open, owners, saved, shoot };
