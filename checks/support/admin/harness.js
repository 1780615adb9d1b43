// Starts programs, and looks at their admin pages.

const assert = require("node:assert");
const { execFileSync, spawn } = require("node:child_process");
const { once } = require("node:events");
const net = require("node:net");
const { setTimeout: sleep } = require("node:timers/promises");

/** @typedef {import("playwright-core").Page} Page */

const PATIENCE_MS = 90_000;
const DESKTOP = { width: 1280, height: 800 };
const PHONE = { width: 390, height: 844 };

const children = new Set();
process.on("exit", () => children.forEach((child) => child.kill("SIGKILL")));

async function freePort() {
  const probe = net.createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  return port;
}

/** @param {() => unknown} condition */
async function until(condition) {
  for (const began = Date.now(); !(await condition()); await sleep(200)) assert(Date.now() - began < PATIENCE_MS, `never true: ${condition}`);
}

/** Starts a program, and waits until its admin listener says that it is ready.
 * @param {string} program @param {(string | number)[]} words @param {number} adminPort */
async function start(program, words, adminPort) {
  const child = spawn(program, words.map(String), { stdio: "ignore" });
  children.add(child);
  await until(() => fetch(`http://127.0.0.1:${adminPort}/ready`).then(({ ok }) => ok, () => false));
  return child;
}

/** @param {import("node:child_process").ChildProcess} child */
async function kill(child) {
  child.kill("SIGKILL");
  await once(child, "exit");
}

/** Opens an admin page. The check fails if a script does, or if the page asks for anything from elsewhere.
 * @param {import("playwright-core").Browser} browser @param {number} port @returns {Promise<Page>} */
async function open(browser, port) {
  const [page, url] = [await browser.newPage({ viewport: DESKTOP }), `http://127.0.0.1:${port}/`];
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => assert.fail(error));
  page.on("console", (message) => assert.match(message.text(), /net::ERR_/));
  page.on("request", (request) => assert(request.url().startsWith(url), request.url()));
  await page.goto(url);
  await page.getByRole("status").waitFor();
  return page;
}

/** Waits until the page names a problem, and returns its place on the page.
 * @param {Page} page @param {string | RegExp} words */
async function problem(page, words) {
  const item = page.locator(".verdict > ul > li").filter({ hasText: words });
  await item.waitFor();
  return item;
}

/** The large figures of a chart.
 * @param {Page} page @param {string} title */
const values = (page, title) => page.getByRole("article", { name: title, exact: true }).locator(".values b").allTextContents();

/** Holds the page to its layout at both widths, and photographs it: in light on a desktop, and in dark on a phone.
 * @param {Page} page @param {string} name */
async function inspect(page, name) {
  for (const [device, viewport, colorScheme] of [["phone", PHONE, "dark"], ["desktop", DESKTOP, "light"]]) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${process.env.PICTURES}/${name}-${device}.png`, fullPage: true });
    const overflowing = await page.evaluate(() =>
      [...document.querySelectorAll("body *")].filter((it) => it.getBoundingClientRect().right > innerWidth).map((it) => it.outerHTML));
    assert.deepEqual(overflowing, [], `${name} is wider than a ${device}`);
    assert.doesNotMatch(await page.locator("body").innerText(), /NaN|undefined|null|Infinity|(^|\s)-\d/);
    const verdict = await page.getByRole("status").boundingBox();
    assert(verdict.y < viewport.height / 2, "what is wrong is not at the top");
  }
}

/** Has Prometheus's strict parser read the metrics. Returns the total of the series of each name.
 * @param {number} port @returns {Promise<Record<string, number>>} */
async function metrics(port) {
  const script = `
import collections, json, sys
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse
totals = collections.Counter()
for family in parse(sys.stdin.read()):
    for sample in family.samples:
        totals[sample.name] += sample.value
print(json.dumps(totals))`;
  const input = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
  return JSON.parse(execFileSync("python3", ["-c", script], { input }));
}

module.exports = { freePort, inspect, kill, metrics, open, problem, sleep, start, until, values };
