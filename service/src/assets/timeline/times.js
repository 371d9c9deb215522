// Times as the report words them, and the ticks of an axis.

/** @type {[number, string][]} */
const UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
];

/** @param {number} ns */
const unitOf = (ns) => UNITS.find(([size]) => Math.abs(ns) >= 0.9995 * size) ?? [1, "ns"];

/** @param {Span} span */
export const lengthOf = (span) => span.to_ns - span.from_ns;

/** @param {Span} a @param {Span} b */
export const meet = (a, b) => a.from_ns < b.to_ns && a.to_ns > b.from_ns;

/** @param {number} ns */
export function duration(ns) {
  const [size, unit] = unitOf(ns);
  const value = ns / size;
  return `${value.toFixed(size === 1e9 ? 2 : Number(size > 1 && value < 9.95))} ${unit}`;
}

/** An instant as `--from` takes it, exact to `grain`. @param {number} ns @param {number} grain */
export function instant(ns, grain) {
  const [size, unit] = unitOf(Math.max(Math.abs(ns), grain));
  const decimals = Math.ceil(Math.log10(size / Math.max(grain, 1)) - 1e-9);
  return `${(ns / size).toFixed(Math.max(0, decimals))}${unit}`;
}

/** Round instants, at most `most` of them. @param {Span} span @param {number} most */
export function ticks(span, most) {
  const power = 10 ** Math.max(0, Math.floor(Math.log10(lengthOf(span) / most)));
  const step = power * ([1, 2, 5].find((factor) => lengthOf(span) / (factor * power) <= most) ?? 10);
  const first = Math.ceil(span.from_ns / step);
  const count = Math.floor(span.to_ns / step) - first + 1;
  return Array.from({ length: count }, (_, at) => (first + at) * step).map((ns) => ({ ns, text: instant(ns, step) }));
}
