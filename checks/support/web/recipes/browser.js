// `browser.js RECIPE PORT`: uses a recipe's site in Chromium, from the recipe's folder. It fails if anything is amiss.
const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const fs = require("node:fs");
const { chromium } = require("playwright-core");

const [recipe, port] = process.argv.slice(2);
const site = `https://example.org:${port}`;

const shout = (page, path) =>
  page.evaluate((path) => {
    const socket = new WebSocket(`wss://${location.host}${path}`);
    socket.onopen = () => socket.send("hello");
    return new Promise((resolve) => (socket.onmessage = socket.onclose = (event) => resolve(event.data)));
  }, path);

const visits = {
  async django(page) {
    await page.goto(`${site}/admin`);
    await page.fill("#id_username", "ann");
    await page.fill("#id_password", "secret");
    await page.click("[type=submit]");
    await page.waitForURL(`${site}/admin/`);
    assert.match(await page.title(), /Site administration/);
    const header = page.locator("#header");
    assert.equal(await header.evaluate((element) => getComputedStyle(element).display), "flex", "no style sheet");
  },

  async fastapi(page) {
    await page.goto(`${site}/some/deep/page`);
    assert.equal(await page.evaluate("started"), true);
    assert.equal(await page.evaluate(`fetch("/api/client").then((response) => response.json())`), "https 127.0.0.1");
    const upload = (size) => {
      const body = new FormData();
      body.append("file", new Blob([new Uint8Array(size)]));
      return fetch("/api/upload", { method: "POST", body }).then((it) => (it.ok ? it.json() : it.status));
    };
    assert.deepEqual([await page.evaluate(upload, 9e6), await page.evaluate(upload, 11e6)], [9e6, 413]);
    const firstEvent = () => new Promise((resolve) => (new EventSource("/api/events").onmessage = (it) => resolve(it.data)));
    assert.equal(await page.evaluate(firstEvent), "first");
    assert.equal(await shout(page, "/api/socket"), "HELLO");
  },

  async node(page) {
    await page.goto(`${site}/about`);
    assert.equal(await page.title(), "About");
    assert.equal(await shout(page, "/socket"), "HELLO");
    const long = await page.goto(`${site}/long`);
    assert.equal(await long.text(), "text ".repeat(50_000));
    assert.ok(long.headers()["content-encoding"], "it was not compressed");
    assert.equal(await (await page.goto(`${site}/admin`)).text(), "private");
  },

  async vite(page) {
    const connected = page.waitForEvent("console", (message) => message.text().includes("[vite] connected"));
    const sockets = [];
    page.on("websocket", (socket) => sockets.push(new URL(socket.url()).port));
    await Promise.all([page.goto(`http://localhost:${port}/`), connected]);
    await page.getByText("before").waitFor();
    await page.evaluate("window.isSamePage = true");
    fs.writeFileSync("main.js", fs.readFileSync("main.js", "utf8").replace("before", "after"));
    await page.getByText("after").waitFor();
    assert.equal(await page.evaluate("window.isSamePage"), true);
    // Vite would fall back to its own port if the proxy did not relay its WebSocket.
    assert.deepEqual(sockets, [port]);
    assert.match(await page.evaluate(`fetch("/api/x").then((response) => response.text())`), / http 127.0.0.1$/);
  },
};

async function main() {
  const pin = execSync("openssl pkey -in key.pem -pubout -outform der | openssl dgst -sha256 -binary").toString("base64");
  const hosts = "MAP example.org 127.0.0.1, MAP localhost 127.0.0.1, MAP * ~NOTFOUND";
  const browser = await chromium.launch({
    executablePath: execSync("command -v chromium").toString().trim(),
    args: ["--no-proxy-server", `--host-resolver-rules=${hosts}`, `--ignore-certificate-errors-spki-list=${pin}`],
  });
  try {
    const page = await browser.newPage(recipe === "node" ? { httpCredentials: { username: "ann", password: "secret" } } : {});
    page.setDefaultTimeout(120_000);
    await visits[recipe](page);
  } finally {
    await browser.close();
  }
}

main();
