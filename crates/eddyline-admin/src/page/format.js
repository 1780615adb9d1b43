// Numbers and times as the page writes them. A figure that is not known is a dash.

/** @typedef {(value: number | null | undefined) => string} Format */

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const dayAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

/** @param {(value: number) => string} format @returns {Format} */
const orDash = (format) => (value) => (value == null ? "–" : format(value));

/** Writes `value` in the largest of `units` that leaves it at least 1. Each unit is `step` times the one before.
 * @param {number} value @param {number} step @param {string[]} units */
function scaled(value, step, units) {
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; unit++) value /= step;
  return `${Number(value.toPrecision(value < 10 ? 2 : 3))} ${units[unit]}`;
}

export const count = orDash((value) => whole.format(value));
export const rate = orDash((value) => `${value < 10 ? Number(value.toFixed(1)) : compact.format(Math.round(value))}/s`);
export const bytes = orDash((value) => scaled(Math.round(value), 1024, ["B", "KiB", "MiB", "GiB", "TiB"]));
export const byteRate = orDash((value) => `${bytes(value)}/s`);
export const percent = orDash((share) => `${Number((share * 100).toFixed(share > 0.99 ? 1 : 0))}%`);
export const latency = orDash((seconds) => (seconds ? scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]) : "0 ms"));

/** A length of time, roughly. */
export const span = orDash((seconds) => {
  const [size, unit] = [[86400, "days"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
});

/** A moment in the reader's time zone, with its date if it is long ago.
 * @param {number} unixSeconds */
export function clock(unixSeconds) {
  const isRecent = Date.now() / 1000 - unixSeconds < 12 * 3600;
  return (isRecent ? timeOfDay : dayAndTime).format(unixSeconds * 1000);
}

/** @param {number} amount @param {string} noun */
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
