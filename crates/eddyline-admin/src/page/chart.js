// Charts of the history that the server keeps. All share one time axis and one cursor.

import { element } from "./dom.js";
import { clock } from "./format.js";

/** @typedef {Record<string, any>} State What `/state` gives. Its moments are seconds since the server started. */
/** @typedef {{name: string, label: string, tone: string}} Line */

const [WIDTH, HEIGHT] = [1000, 100];

/** The moment whose values the charts show in place of the present ones.
 * @type {number | undefined} */
let cursor;

/** The time axis grows with the server's age, from a fifteenth of the history to all of it.
 * @param {State} state */
function timeAxis({ uptime, history }) {
  const length = Math.min(history, Math.max(uptime, history / 15));
  const start = uptime - length;
  return { start, length, x: (/** @type {number} */ time) => Math.max(0, ((time - start) / length) * WIDTH).toFixed(1) };
}

/** The index of the point that is nearest to the cursor, or else of the last.
 * @param {State} state */
function shownIndex({ charts: { times } }) {
  const distance = (/** @type {number} */ index) => Math.abs(times[index] - cursor);
  return cursor === undefined ? times.length - 1 : times.reduce((best, _, index) => (distance(index) < distance(best) ? index : best), 0);
}

/** @param {State} state @param {string} name @returns {(number | null)[]} */
const valuesOf = (state, name) => state.charts.lines[name] ?? [];

/** The least round number that is at least `value`. With `base` 1024 it is round in KiB, MiB and so on.
 * @param {number} value @param {number} base */
function roundUp(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const power = unit * 10 ** Math.floor(Math.log10(value / unit));
  return power * ([1, 2, 3, 5].find((step) => step * power >= value) ?? 10);
}

/** A line and the area below it. It is broken where a value is missing, and where the server took no samples.
 * @param {State} state @param {Line} line @param {number} top */
function curve(state, { name, tone }, top) {
  const [{ times }, { x }, values, runs] = [state.charts, timeAxis(state), valuesOf(state, name), []];
  values.forEach((value, index) => {
    if (value === null) return;
    if (values[index - 1] == null || times[index] - times[index - 1] > state.window) runs.push([]);
    runs.at(-1).push([x(times[index]), (HEIGHT * (1 - value / top)).toFixed(1)]);
  });
  return [
    element("path", { class: `area ${tone}`, d: runs.map((run) => `M${run[0][0]},${HEIGHT} ${run.join(" ")} V${HEIGHT}`).join("") }),
    element("path", { class: `curve ${tone}`, d: runs.map((run) => `M${run.join(" ")} h0`).join("") }),
  ];
}

/** @param {Record<string, string | number>} attributes @param {import("./dom.js").Child[]} children */
const canvas = (attributes, ...children) =>
  element("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", ...attributes }, ...children);

/** A small chart with no axes. Its top is at least `least`.
 * @param {State} state @param {string} name @param {string} tone @param {number} least */
export function trend(state, name, tone, least) {
  const lines = curve(state, { name, tone }, Math.max(least, ...valuesOf(state, name)));
  return canvas({ class: "trend", "aria-hidden": "true" }, element("path", { class: "rule", d: `M0,${HEIGHT} H${WIDTH}` }), ...lines);
}

/** A card with the present values of some lines, and their history. Marks along its top show when there was a problem.
 * @param {State} state
 * @param {{title: string, lines: Line[], format: import("./format.js").Format, least: number, base?: number, limit?: number, note?: string}} chart
 * `least` is the lowest that its top may be, and `limit` is the top for as long as the lines stay below it. */
export function chart(state, { title, lines, format, least, base = 1000, limit, note }) {
  const [{ start, x }, index, { times }] = [timeAxis(state), shownIndex(state), state.charts];
  const highest = Math.max(least, ...lines.flatMap(({ name }) => valuesOf(state, name)));
  const top = limit ? Math.max(limit, highest) : roundUp(highest, base);
  const shown = lines.map((line) => ({ ...line, text: format(valuesOf(state, line.name)[index]) }));
  const moment = cursor === undefined ? "now" : `at ${clock(state.startedAt + times[index])}`;
  const incidents = [...state.endedProblems, ...state.problems].filter(({ ended }) => (ended ?? Infinity) > start);
  const plot = canvas(
    {
      class: "plot", tabindex: 0, role: "slider", "aria-label": `${title} over time`,
      "aria-valuemin": 0, "aria-valuemax": times.length - 1, "aria-valuenow": index,
      "aria-valuetext": `${shown.map(({ text, label }) => `${text} ${label}`).join(", ")} ${moment}`,
    },
    element("path", { class: "rule", d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0,${y} H${WIDTH}`).join("") }),
    ...["warning", "critical"].map((tone) => {
      const marks = incidents.filter(({ severity }) => severity === tone).map(({ began, ended }) => `M${x(began)},-5 H${x(ended ?? state.uptime)}`);
      return element("path", { class: `incident ${tone}`, d: marks.join("") });
    }),
    ...lines.toReversed().flatMap((line) => curve(state, line, top)),
    cursor !== undefined && element("path", { class: "cursor", d: `M${x(times[index])},0 V${HEIGHT}` }),
  );
  return element("article", { "aria-label": title },
    element("h3", {}, title, element("small", {}, cursor !== undefined && moment)),
    element("div", { class: "values" }, ...shown.map(({ text, label, tone }) => element("span", { class: tone }, element("b", {}, text), ` ${label}`))),
    element("div", { class: "axis" }, format(top)),
    plot,
    element("div", { class: "axis" }, ...[start, state.uptime].map((time) => element("span", {}, clock(state.startedAt + time)))),
    note && element("p", { class: "note" }, note));
}

/** Lets the pointer and the arrow keys move the cursor.
 * @param {() => State} currentState @param {() => void} redraw */
export function followCursor(currentState, redraw) {
  const moveTo = (/** @type {number | undefined} */ time) => {
    if (time === cursor) return;
    cursor = time;
    redraw();
  };
  const point = (/** @type {PointerEvent} */ { target, clientX }) => {
    const box = target.closest?.(".plot")?.getBoundingClientRect();
    const axis = box && timeAxis(currentState());
    moveTo(box && axis.start + (axis.length * (clientX - box.left)) / box.width);
  };
  document.addEventListener("pointermove", point);
  document.addEventListener("pointerdown", point);
  document.addEventListener("pointercancel", () => moveTo(undefined));
  document.addEventListener("focusout", () => moveTo(undefined));
  document.documentElement.addEventListener("mouseleave", () => moveTo(undefined));
  document.addEventListener("keydown", (event) => {
    if (!event.target.matches(".plot")) return;
    const [{ times }, index] = [currentState().charts, shownIndex(currentState())];
    const last = times.length - 1;
    const next = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: last, Escape: last }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    moveTo(next < last ? times[Math.max(next, 0)] : undefined);
  });
}
