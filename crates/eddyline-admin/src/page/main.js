// Fetches the server's state every second, and says what is wrong and whether the figures are fresh.
// The server works out every rate and keeps the history, so nothing here outlives a restart but the fact of it.

import { followCursor } from "./chart.js";
import { element, update } from "./dom.js";
import { clock, latency, plural, span } from "./format.js";
import { badge, drawLinks, sections } from "./sections.js";

/** @typedef {import("./chart.js").State} State */

const REFRESH_MS = 1000;
/** A server that has not answered after this long counts as frozen. */
const PATIENCE_MS = 2500;
/** A request is given up after this long, since its connection may have died unnoticed. */
const TIMEOUT_MS = 10_000;
const FAULTS = {
  frozen: { label: "not answering", text: "The server is not answering: it is frozen, or the network to it has failed." },
  unreachable: { label: "unreachable", text: "The server cannot be reached: it has stopped, or the network to it has failed." },
};

/** The last state that arrived, and when it did by this browser's clock.
 * @type {State | undefined} */
let state;
let arrivedAt = 0;
/** Why `state` is stale, if it is.
 * @type {{label: string, text: string} | undefined} */
let fault;
let hasRestarted = false;

async function refresh() {
  const overdue = setInterval(() => {
    fault = FAULTS.frozen;
    draw();
  }, PATIENCE_MS);
  try {
    const response = await fetch("state", { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) throw new Error(response.statusText);
    const next = await response.json();
    hasRestarted ||= state !== undefined && (next.processId !== state.processId || next.uptime < state.uptime);
    [state, arrivedAt, fault] = [next, Date.now() / 1000, undefined];
  } catch (error) {
    fault = error.name === "TimeoutError" ? FAULTS.frozen : FAULTS.unreachable;
  }
  clearInterval(overdue);
  setTimeout(refresh, REFRESH_MS);
  draw();
}

function draw() {
  const fill = (/** @type {string} */ id, /** @type {import("./dom.js").Child[]} */ ...children) => update(document.getElementById(id), children);
  const age = state && ` The figures below are stale: they are from ${clock(arrivedAt)}.`;
  fill("staleness", fault && element("div", {}, element("b", {}, fault.text), age));
  document.body.classList.toggle("stale", fault !== undefined);
  if (!state) return;

  const trouble = fault?.label ?? (state.problems.length > 0 && plural(state.problems.length, "problem"));
  document.title = [trouble, state.program, state.addresses[0]].filter(Boolean).join(" · ");
  fill("header", ...header(state));
  fill("main", verdict(state), ...sections(state));
  fill("footer", ...footer(state));
  drawLinks(state);
}

/** @param {State} state */
function header({ program, readiness, addresses, processId, uptime }) {
  const status = fault ? badge("critical", fault.label) : badge(readiness === "ready" ? "good" : "warning", readiness);
  const age = fault ? `last heard ${span(Date.now() / 1000 - arrivedAt)} ago` : hasRestarted ? `restarted ${span(uptime)} ago` : `up ${span(uptime)}`;
  return [element("h1", {}, program), status, element("p", {}, [...addresses, `process ${processId}`].join(" · ")), element("p", {}, age)];
}

/** What is wrong now, and what was.
 * @param {State} state */
function verdict({ problems, endedProblems, startedAt, readiness }) {
  const item = ({ key, severity, text, began, ended }) =>
    element("li", { "data-key": `${key} ${began}` },
      badge(severity, severity),
      element("p", {}, text),
      element("small", {}, ended === null ? `since ${clock(startedAt + began)}` : `${clock(startedAt + began)} to ${clock(startedAt + ended)}`));
  const calm = { ready: "Nothing is wrong", starting: "No server is listening yet", stopping: "The server is shutting down" }[readiness];
  const heading = problems.length > 0 ? plural(problems.length, "problem") : calm;
  const tone = problems[0]?.severity ?? (readiness === "ready" ? "good" : "warning");
  const earlier = endedProblems.length > 0 && element("details", {},
    element("summary", {}, `${plural(endedProblems.length, "earlier problem")}, until ${clock(startedAt + endedProblems[0].ended)}`),
    element("ul", {}, ...endedProblems.map(item)));
  return element("section", { class: `verdict ${tone}`, "data-key": "verdict", "aria-label": "Problems" },
    element("div", { role: "status" }, element("h2", {}, fault ? `When last heard: ${heading.toLowerCase()}` : heading)),
    element("ul", {}, ...problems.map(item)),
    earlier);
}

/** @param {State} state */
const footer = ({ window, history }) => [
  element("p", {},
    `Rates and latency cover the last ${latency(window)}, and charts up to ${span(history)}. p99 is the time that 99% stay within. `,
    "For earlier values, point at a chart, or focus it and use the arrow keys. Marks along its top show when there was a problem. ",
    "Figures in a dashed frame stand still while their text is selected. ",
    element("a", { href: "metrics" }, "Prometheus metrics")),
];

followCursor(() => state, draw);
addEventListener("resize", draw);
refresh();
