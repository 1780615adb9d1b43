// What an operator sees on the admin page while things go wrong.

const assert = require("node:assert");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const net = require("node:net");
const os = require("node:os");
const { chromium } = require("playwright-core");
const { freePort, inspect, kill, metrics, open, problem, sleep, start, until, values } = require("./harness");

/** @typedef {import("playwright-core").Browser} Browser */

const { CHROMIUM, EDDYLINE, EXAMPLES } = process.env;
const MARKUP = "<img src=x onerror=alert(1)>";
const work = fs.mkdtempSync(`${os.tmpdir()}/eddyline-admin-`);
process.on("exit", () => fs.rmSync(work, { recursive: true }));

/** A back end that answers after the delay that `milliseconds` gives.
 * @param {() => number} milliseconds */
async function backEnd(milliseconds) {
  const server = http.createServer((_, response) => setTimeout(() => response.end("hello"), milliseconds())).listen(0, "127.0.0.1");
  await once(server, "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, stop: () => server.close().closeAllConnections() };
}

/** Writes a site file that relays each path to its back ends, and returns the words that serve it.
 * @param {number} port @param {number} admin @param {Record<string, string[]>} routes */
function site(port, admin, routes) {
  const route = ([path, urls]) => `[[site.route]]\npath = "${path}"\nproxy = ${JSON.stringify(urls)}\n`;
  fs.writeFileSync(`${work}/site.toml`, `listen = "127.0.0.1:${port}"\n[[site]]\n${Object.entries(routes).map(route).join("")}`);
  return ["serve", "--config", `${work}/site.toml`, "--admin", admin];
}

/** @param {number} port @param {string} path */
const get = (port, path) => fetch(`http://127.0.0.1:${port}${path}`).then((response) => response.text(), () => undefined);

/** @param {Browser} browser */
async function web(browser) {
  const [port, laterPort, admin, application] = [await freePort(), await freePort(), await freePort(), await backEnd(() => 30)];
  const routes = { "/": [application.url], "/dead": [`unix:${work}/${MARKUP}.sock`] };
  let server = await start(EDDYLINE, site(port, admin, routes), admin);
  const traffic = setInterval(() => get(port, "/"), 1000);
  const page = await open(browser, admin);

  console.log("  one request a second reads as that");
  await page.getByText(/^1[2-9] answered/).waitFor();
  for (let look = 0; look < 8; look++, await sleep(700)) assert.match((await values(page, "Requests"))[0], /^(0\.9|1|1\.1)\/s$/);
  assert(parseFloat((await values(page, "Latency"))[0]) >= 25);
  assert.equal(await page.getByRole("status").textContent(), "Nothing is wrong");

  console.log("  selected text and the focus outlast refreshes, and the keyboard reaches the history");
  const [total, plot] = [page.getByText(/answered since/), page.getByRole("slider", { name: "Requests" })];
  await total.selectText();
  const selected = await page.evaluate(() => String(getSelection()));
  await sleep(3000);
  assert.match(selected, /^\d+ answered since the start$/);
  assert.equal(await page.evaluate(() => String(getSelection())), selected);
  await page.evaluate(() => getSelection().empty());
  await until(async () => (await total.textContent()) !== selected);
  await page.getByRole("heading", { level: 1 }).click();
  await page.keyboard.press("Tab");
  await page.keyboard.press("Home");
  await sleep(2000);
  assert.match(await plot.and(page.locator(":focus")).getAttribute("aria-valuetext"), /^0\/s +at \d/);
  await page.keyboard.press("Escape");

  console.log("  a dead back end is named, in text, and a page that is opened later shows the errors");
  for (let request = 0; request < 10; request++) await get(port, "/dead");
  await problem(page, `${MARKUP}.sock is down`);
  const errors = await problem(page, "server errors (5xx)");
  assert.equal(await page.locator("img").count(), 0);
  await inspect(page, "web");
  await errors.waitFor({ state: "detached" });
  const later = await open(browser, admin);
  await later.getByText(/earlier problem/).press("Enter");
  await sleep(1500);
  assert(await later.getByText(/server errors \(5xx\): 10 of/).isVisible());
  await later.close();
  const totals = await metrics(admin);
  assert(totals.eddyline_back_end_request_duration_seconds_count > 10 && totals.eddyline_back_end_healthy === 1, totals);

  console.log("  a reload changes the address");
  site(laterPort, admin, routes);
  server.kill("SIGHUP");
  await page.locator("header").getByText(new RegExp(`^127.0.0.1:${laterPort} · process`)).waitFor();

  console.log("  a frozen server and a dead one have stale figures, and a restart gives no negative rate");
  server.kill("SIGSTOP");
  await page.getByRole("alert").getByText(/not answering.*stale/).waitFor();
  assert.equal(await page.getByText("ready", { exact: true }).count(), 0);
  await inspect(page, "frozen");
  server.kill("SIGCONT");
  await page.getByText("ready", { exact: true }).waitFor();
  await page.getByText(/stood still/).waitFor({ state: "attached" });
  await kill(server);
  server = await start(EDDYLINE, site(port, admin, routes), admin);
  await page.getByText(/^restarted/).waitFor();
  await inspect(page, "restarted");
  await kill(server);
  await page.getByRole("alert").getByText(/cannot be reached.*stale/).waitFor();
  clearInterval(traffic);
  application.stop();
  await page.close();
}

/** @param {Browser} browser */
async function cache(browser) {
  const [port, admin, replicaPort, replicaAdmin] = [await freePort(), await freePort(), await freePort(), await freePort()];
  const startCache = (name, port, admin, ...settings) => {
    fs.mkdirSync(`${work}/${name}`, { recursive: true });
    return start(EDDYLINE, ["kv", "--bind", "127.0.0.1", "--port", port, "--admin", admin, "--dir", `${work}/${name}`, ...settings], admin);
  };
  const startReplica = () => startCache("replica", replicaPort, replicaAdmin, "--replicaof", "127.0.0.1", port);
  const primary = await startCache("primary", port, admin, "--maxmemory", "8mb");
  let replica = await startReplica();
  const client = net.connect(port, "127.0.0.1").on("error", () => {}).resume();
  const traffic = setInterval(() => client.write(`SET a 1\n${"GET a\n".repeat(3)}GET b\nINCR n\n`), 50);
  const page = await open(browser, admin);

  console.log("  commands, hit rate, the last save and the replica are shown");
  client.write("SAVE\n");
  await page.getByText("online").waitFor();
  await page.getByRole("article", { name: "Saving" }).getByText(/\d s ago/).waitFor();
  await until(async () => (await values(page, "Hit rate"))[0] === "75%" && parseFloat((await values(page, "Commands"))[0]) > 50);
  await page.getByRole("article", { name: "Busiest commands" }).getByText("INCR").waitFor();
  await inspect(page, "cache");

  console.log("  a lost replica, full memory and a failing save are named");
  await kill(replica);
  const lost = await problem(page, `The replica 127.0.0.1:${replicaPort} has disconnected`);
  replica = await startReplica();
  await lost.waitFor({ state: "detached" });
  client.write("SETRANGE large 9000000 x\n");
  await problem(page, "memory is at its limit, and it refuses writes");
  await problem(page, "commands get an error");
  fs.rmSync(`${work}/primary`, { recursive: true });
  client.write("BGSAVE\n");
  await problem(page, "cannot save its snapshot");
  await inspect(page, "cache-failing");
  const totals = await metrics(admin);
  assert.equal(totals.eddyline_kv_command_duration_seconds_count, totals.eddyline_kv_commands_total);
  await page.close();

  console.log("  a replica names its lost link");
  const replicaPage = await open(browser, replicaAdmin);
  clearInterval(traffic);
  await kill(primary);
  await problem(replicaPage, `The link to the primary 127.0.0.1:${port} is down`);
  await inspect(replicaPage, "replica");
  await replicaPage.close();
  await kill(replica);
}

/** @param {Browser} browser */
async function dashboard(browser) {
  const admin = await freePort();
  const program = await start(`${EXAMPLES}/dashboard`, [`127.0.0.1:${admin}`], admin);
  const page = await open(browser, admin);
  console.log("  a shedding stage is named, and the graph of stages is drawn");
  await problem(page, "The stage “render” is shedding load");
  await inspect(page, "dashboard");
  for (const name of ["render", "store", "audit"]) assert.equal(await page.getByRole("article", { name }).count(), 1, name);
  assert.equal(await page.locator(".links path").count(), 2);
  const totals = await metrics(admin);
  assert(totals.eddyline_stage_refused_total > 0 && totals.eddyline_loop_lag_seconds_count > 0, totals);
  await page.close();
  await kill(program);
}

/** The manual's picture: a proxy whose back ends slow down for a while, and one of which then dies.
 * @param {Browser} browser */
async function manual(browser) {
  const [port, admin, began] = [await freePort(), await freePort(), Date.now()];
  const seconds = () => (Date.now() - began) / 1000;
  const delay = () => (8 - 6 * Math.log(Math.random())) * (seconds() > 45 && seconds() < 60 ? 3 : 1);
  const [first, second, search] = [await backEnd(delay), await backEnd(delay), await backEnd(delay)];
  const server = await start(EDDYLINE, site(port, admin, { "/": [first.url, second.url], "/search": [search.url] }), admin);
  const visit = () => Math.random() < 0.7 + 0.2 * Math.sin(seconds() / 12) && get(port, Math.random() < 0.1 ? "/search" : "/");
  const traffic = setInterval(visit, 20);
  await sleep(95_000);
  search.stop();
  await sleep(25_000);
  const page = await open(browser, admin);
  const { y } = await page.getByRole("region", { name: "Network" }).boundingBox();
  await page.screenshot({ path: "docs/guides/admin.png", fullPage: true, clip: { x: 0, y: 0, width: 1280, height: y } });
  clearInterval(traffic);
  await kill(server);
}

(async () => {
  const browser = await chromium.launch({ executablePath: CHROMIUM, args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"] });
  for (const name of process.argv.length > 2 ? process.argv.slice(2) : ["web", "cache", "dashboard"]) {
    console.log(name);
    await { web, cache, dashboard, manual }[name](browser);
  }
  await browser.close();
  console.log("The admin page works.");
  process.exit(0);
})();
