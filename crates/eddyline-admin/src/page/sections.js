// The sections of figures. Each function gives nothing if the program has no such part.

import { chart, trend } from "./chart.js";
import { element, update } from "./dom.js";
import { byteRate, bytes, count, latency, percent, plural, rate, span } from "./format.js";

/** @typedef {import("./chart.js").State} State */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {Record<string, any>} Figures One loop, stage, back end or the like, from the state. */

/** @param {State} state */
export const sections = (state) => [http, cache, backEnds, workers, network, stages, loops].map((section) => section(state));

/** @param {string} tone @param {string} text */
export const badge = (tone, text) => element("span", { class: `badge ${tone}` }, text);
/** @param {string} tone @param {string} text */
const toned = (tone, text) => element("span", { class: `toned ${tone}` }, text);
/** @param {number} perSecond */
const badRate = (perSecond) => (perSecond > 0 ? toned("critical", rate(perSecond)) : rate(0));
/** @param {string} name @param {string} label @param {string} tone */
const line = (name, label, tone = "main") => ({ name, label, tone });
/** @param {string} title @param {Child[]} children */
const section = (title, ...children) => element("section", { "data-key": title, "aria-label": title }, element("h2", {}, title), ...children);
/** @param {Child[]} children */
const cards = (...children) => element("div", { class: "cards" }, ...children);
/** @param {([string, Child] | false)[]} rows */
const facts = (rows) => element("dl", {}, ...rows.filter(Boolean).flatMap(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]));
/** @param {string} title @param {([string, Child] | false)[]} rows @param {Child} note */
const factCard = (title, rows, note = false) =>
  element("article", { "aria-label": title }, element("h3", {}, title), facts(rows), note && element("p", { class: "note" }, note));
/** The name of a loop's or a stage's line in the history.
 * @param {string} kind @param {Figures} it */
const keyOf = (kind, { worker, id }) => `${kind}.${worker ?? ""}.${id}`;
/** @param {Figures} it @param {string} detail */
const withWorker = ({ worker }, detail) => (worker === null ? detail : `worker ${worker}, ${detail}`);

/** @param {string[]} headings @param {{key: string, name: string, detail?: Child, cells: Child[]}[]} rows */
function table([first, ...headings], rows) {
  const row = ({ key, name, detail, cells }) =>
    element("tr", { "data-key": key },
      element("th", { scope: "row" }, name, detail && element("small", {}, detail)),
      ...cells.map((cell, index) => element("td", { "data-label": headings[index] }, cell)));
  const head = element("tr", {}, ...[first, ...headings].map((heading) => element("th", { scope: "col" }, heading)));
  return element("div", { class: "table" }, element("table", {}, element("thead", {}, head), element("tbody", {}, ...rows.map(row))));
}

/** @param {State} state @param {string} prefix @param {string} note */
const latencyChart = (state, prefix, note) => chart(state, {
  title: "Latency", format: latency, least: 1e-6, note,
  lines: [line(`${prefix}.median`, "median"), line(`${prefix}.p99`, "p99", "second")],
});

/** @param {State} state */
function http(state) {
  const { totals } = state.http;
  const total = totals.reduce((sum, more) => sum + more);
  // A cluster's totals fall when a worker is replaced, but its history stays.
  const since = state.workers.length > 0 ? "by the present workers" : "since the start";
  const hasServed = total > 0 || state.charts.lines["http.requests"]?.some((perSecond) => perSecond > 0);
  if (!hasServed) return !state.cache && section("HTTP", element("p", { class: "note" }, "No HTTP request has been answered yet."));
  return section("HTTP", cards(
    chart(state, {
      title: "Requests", lines: [line("http.requests", "")], format: rate, least: 2, note: `${count(total)} answered ${since}`,
    }),
    chart(state, {
      title: "Errors", format: rate, least: 1, lines: [line("http.5xx", "server (5xx)", "critical"), line("http.4xx", "client (4xx)", "dim")],
      note: `${plural(totals[4], "server error")} and ${plural(totals[3], "client error")} ${since}`,
    }),
    latencyChart(state, "http", "Until the response begins")));
}

/** @param {State} state */
function cache(state) {
  const it = state.cache;
  if (!it) return false;
  const commands = it.busiest.map(([name, perSecond]) => [name.toUpperCase().replace("|", " "), rate(perSecond)]);
  return section("Cache",
    cards(
      chart(state, {
        title: "Commands", format: rate, least: 2, lines: [line("cache.commands", ""), line("cache.errors", "errors", "critical")],
        note: `${plural(it.commands, "command")} and ${plural(it.errors, "error")} in all`,
      }),
      latencyChart(state, "cache", "The time that commands take to run"),
      chart(state, {
        title: "Hit rate", lines: [line("cache.hitRate", "of reads find their key")], format: percent, least: 1, limit: 1,
        note: it.hitRate === null ? "No key has been read yet" : `${percent(it.hitRate)} of all reads`,
      }),
      chart(state, {
        title: "Memory", format: bytes, least: 1024, base: 1024, limit: it.maxMemory,
        lines: [line("cache.memory", it.maxMemory ? `of ${bytes(it.maxMemory)}` : "")],
        note: it.maxMemory ? `Eviction policy: ${it.policy}` : "There is no limit: maxmemory is 0",
      })),
    cards(
      factCard("Keys and clients", [
        ["Keys", count(it.keys)], ["Expiring", rate(it.expired)], ["Evicted", rate(it.evicted)],
        ["Clients", count(it.clients)], ["Blocked clients", count(it.blockedClients)],
      ]),
      factCard("Busiest commands", commands, commands.length === 0 && `None in the last ${latency(state.window)}`),
      saving(it.files),
      replication(it)));
}

/** @param {Figures} files */
function saving(files) {
  const snapshots = files.hasSavePoints ? "automatic" : "only when asked";
  return factCard("Saving", [
    ["Last save", files.sinceSave === null ? "none since the start" : `${span(files.sinceSave)} ago`],
    ["Changes since", count(files.unsavedChanges)],
    ["Snapshots", files.saveFails ? badge("critical", "failing") : files.isSaving ? "saving now" : snapshots],
    ["Append-only file", files.appendFails ? badge("critical", "failing") : files.isAppendOnly ? "on" : "off"],
  ]);
}

/** @param {Figures} cache */
function replication({ primary, replicas }) {
  const tones = { up: "good", online: "good", syncing: "warning", lost: "warning", down: "critical" };
  const replica = ({ address, state, lagBytes }) =>
    [address, element("span", {}, lagBytes > 0 && `${bytes(lagBytes)} behind `, badge(tones[state], state))];
  return factCard("Replication", [
    ["Role", primary ? "replica" : "primary"],
    primary && [`Link to ${primary.address}`, badge(tones[primary.state], primary.state)],
    ["Replicas", count(replicas.filter(({ state }) => state !== "lost").length)],
    ...replicas.map(replica),
  ]);
}

/** @param {State} state */
function backEnds({ backEnds }) {
  const health = (it) => (!it.isHealthy ? badge("critical", "down") : it.isTried ? badge("good", "up") : badge("dim", "unused"));
  const rows = backEnds.map((it) => ({
    key: it.url, name: it.url, detail: it.lastError && `Last error: ${it.lastError}`,
    cells: [health(it), rate(it.requests), badRate(it.failures), count(it.active), latency(it.latency.median), latency(it.latency.p99)],
  }));
  const headings = ["Back end", "Health", "Requests", "Failures", "In progress", "Median", "p99"];
  return rows.length > 0 && section("Back ends", table(headings, rows));
}

/** @param {State} state */
function workers({ workers }) {
  const isUnheard = (it) => !it.isSilent && it.requests === null;
  const rows = workers.map((it) => ({
    key: it.index, name: `Worker ${it.index}`, detail: isUnheard(it) && "Its figures come once it has started, if it starts Admin too",
    cells: [
      it.isSilent ? badge("critical", "silent") : isUnheard(it) ? badge("dim", "no figures") : badge("good", "reporting"),
      String(it.processId), span(it.uptime), rate(it.requests),
    ],
  }));
  return rows.length > 0 && section("Workers", table(["Worker", "State", "Process", "Running for", "Requests"], rows));
}

/** @param {State} state */
const network = (state) => section("Network", cards(
  chart(state, { title: "Connections", lines: [line("connections", "open")], format: count, least: 2 }),
  chart(state, {
    title: "Traffic", lines: [line("received", "in"), line("sent", "out", "second")], format: byteRate, least: 1024, base: 1024,
  })));

/** @param {State} state */
function loops(state) {
  const rows = state.loops.map((it) => {
    const [key, isBlocked] = [keyOf("loop", it), it.stall && !it.stall.isOver];
    const busy = element("span", {}, trend(state, key, "main", 1), element("span", { class: "share" }, percent(it.busy)));
    const lag = isBlocked ? badge("critical", `blocked ${latency(it.lag)}`) : latency(it.lag);
    const cells = [busy, lag, count(it.connections), byteRate(it.received), byteRate(it.sent), count(it.queued)];
    return { key, name: it.name, detail: withWorker(it, it.driver), cells };
  });
  return rows.length > 0 && section("Loops", table(["Loop", "Busy", "Lag", "Connections", "In", "Out", "Posted tasks"], rows));
}

/** The stages to which `stage` passes jobs.
 * @param {State} state @param {Figures} stage @returns {Figures[]} */
const fedBy = (state, stage) => state.stages.filter(({ worker, id }) => worker === stage.worker && stage.links.includes(id));

/** Each stage stands one column beyond the last that feeds it. A stage feeds only older ones.
 * @param {State} state */
function stages(state) {
  const [columns, depths, unused] = [[], new Map(), []];
  for (const stage of state.stages.toReversed()) {
    if (!stage.isUsed && stage.links.length === 0 && !depths.has(stage)) {
      unused.unshift(stage.name);
      continue;
    }
    const depth = depths.get(stage) ?? 0;
    (columns[depth] ??= []).unshift(stageCard(state, stage));
    for (const next of fedBy(state, stage)) depths.set(next, Math.max(depths.get(next) ?? 0, depth + 1));
  }
  const graph = element("div", { class: "graph" },
    element("svg", { class: "links", "aria-hidden": "true" }), ...columns.map((column) => element("div", {}, ...column)));
  const rest = unused.length > 0 && element("p", { class: "note" }, `Not used yet: ${[...new Set(unused)].join(", ")}`);
  return state.stages.length > 0 && section("Stages", graph, rest);
}

/** @param {State} state @param {Figures} it */
function stageCard(state, it) {
  const [id, tone, next] = [keyOf("stage", it), it.refused > 0 ? "critical" : "main", fedBy(state, it)];
  return element("article", { id, "data-key": id, class: tone, "aria-label": it.name },
    element("h3", {}, it.name, element("small", {}, withWorker(it, it.sheds ? "request stage" : "service stage"))),
    trend(state, id, tone, 10),
    facts([
      ["Queued", `${count(it.queued)} of ${count(it.maxJobs)}`],
      ["Longest wait", latency(it.wait)],
      ["Typical job", latency(it.job)],
      ["Busy threads", `${it.busyThreads} of ${it.threads}`],
      ["Completed", rate(it.completed)],
      ["Refused", badRate(it.refused)],
      next.length > 0 && ["Feeds", next.map(({ name }) => name).join(", ")],
    ]));
}

/** Joins the stages' cards by lines, once they have their places.
 * @param {State} state */
export function drawLinks(state) {
  const link = (/** @type {Figures[]} */ ...ends) => {
    const [from, to] = ends.map((stage) => document.getElementById(keyOf("stage", stage)));
    const [x1, y1] = [from.offsetLeft + from.offsetWidth, from.offsetTop + from.offsetHeight / 2];
    const [x2, y2] = [to.offsetLeft, to.offsetTop + to.offsetHeight / 2];
    return element("path", { d: `M${x1},${y1} C${x2 - 28},${y1} ${x2 - 28},${y2} ${x2},${y2}`, class: ends[1].accepted > 0 ? "main" : "dim" });
  };
  const links = document.querySelector(".links");
  if (links) update(links, state.stages.flatMap((stage) => fedBy(state, stage).map((next) => link(stage, next))));
}
