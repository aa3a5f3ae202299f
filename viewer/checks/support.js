// Starts programs and Chromium for the viewer's checks and its benchmark.

const { execFileSync, spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const readline = require('node:readline');
const { chromium } = require('playwright-core');

/** @typedef {import('playwright-core').Page} Page */

const repository = path.join(__dirname, '..', '..');
const work = fs.mkdtempSync(path.join(os.tmpdir(), 'viewer-'));
/** @type {import('node:child_process').ChildProcess[]} */
const children = [];

/** @param {string} variable */
function program(variable) {
  const file = process.env[variable];
  if (!file) throw new Error(`set ${variable} to that program's path`);
  return path.resolve(file);
}

/**
 * Runs a command to its end, in the work directory.
 * @param {string} file
 * @param {string[]} args
 */
function run(file, ...args) {
  return execFileSync(file, args, { cwd: work, input: '', stdio: 'pipe', maxBuffer: Infinity }).toString();
}

/**
 * Starts a command that runs until `stopAll`. Its `line` waits for the next line that it prints.
 * @param {string[]} command
 * @param {Record<string, string>} variables
 */
function start([file, ...args], variables = {}) {
  const child = spawn(file, args, { cwd: work, env: { ...process.env, ...variables } });
  children.push(child);
  const [out, err] = [child.stdout, child.stderr].map((input) => readline.createInterface({ input })[Symbol.asyncIterator]());
  const line = async (stream = 'out') => {
    const { value } = await (stream === 'out' ? out : err).next();
    if (value === undefined) throw new Error(`${file} has ended`);
    return String(value);
  };
  const stop = () => (child.kill(), once(child, 'exit'));
  return { line, stop, resume: () => child.stdin.write('\n') };
}

function stopAll() {
  for (const child of children) {
    child.stdin?.end();
    child.kill();
  }
  fs.rmSync(work, { recursive: true, force: true, maxRetries: 5 });
}

function launch() {
  const executablePath = run('sh', '-c', 'command -v chromium').trim();
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
}

/**
 * Waits until the profile that was last asked for is on show.
 * @param {Page} page
 */
async function ready(page) {
  await page.waitForSelector('body[data-state=ready]').catch(async (cause) => {
    throw new Error(`${page.url()} shows: ${await page.innerText('body')}`, { cause });
  });
}

module.exports = { launch, program, ready, repository, run, start, stopAll, work };
