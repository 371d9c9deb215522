// The bars that the page knows, gathered from stretches that may overlap.
import { meet } from "./times.js";

/** In the order of `views::explorer::Kind`, with the colours of the plotters charts. @type {Kind[]} */
const KINDS = [
  { name: "CUDA call", colour: "#8c959f", ink: "#000" },
  { name: "blocked call", colour: "#e69f00", ink: "#000" },
  { name: "kernel", colour: "#0072b2", ink: "#fff" },
  { name: "copy or memset", colour: "#56b4e9", ink: "#000" },
  { name: "range", colour: "#c9bfe3", ink: "#000" },
  { name: "stuck", colour: "#c24e00", ink: "#fff", isOpen: true },
  { name: "never started", colour: "#cc79a7", ink: "#000", isOpen: true },
  { name: "host code", colour: "#f0e442", ink: "#000" },
  { name: "sampled function", colour: "#d9c7a9", ink: "#000" },
];

/** The kinds that a lane's two densities stand for. @param {Lane} lane */
export const densityKinds = (lane) => (lane.is_gpu ? [KINDS[2], KINDS[3]] : [KINDS[0], KINDS[1]]);

export class Scene {
  /** By lane, by row, by start. @type {Bar[][][]} */
  lanes = [];
  /** Where every bar is known: in order, and apart. @type {Span[]} */
  covered = [];
  /** @type {Map<string, Bar>} */
  #known = new Map();

  /** @param {Stretch} stretch @param {Example} [example] */
  add(stretch, example) {
    const bars = stretch.bars.map((packed) => this.#intern(stretch, packed));
    stretch.bars.forEach((packed, at) => {
      bars[at].awaited ??= bars[packed[7]] ?? null;
    });
    if (example) for (const at of stretch.marked) bars[at].examples.push(example);
    for (const row of this.lanes.flat()) row.sort((a, b) => a.from_ns - b.from_ns);
    const touching = this.covered.filter((span) => span.from_ns <= stretch.to_ns && span.to_ns >= stretch.from_ns);
    const joined = {
      from_ns: Math.min(stretch.from_ns, ...touching.map((span) => span.from_ns)),
      to_ns: Math.max(stretch.to_ns, ...touching.map((span) => span.to_ns)),
    };
    this.covered = [...this.covered.filter((span) => !touching.includes(span)), joined];
    this.covered.sort((a, b) => a.from_ns - b.from_ns);
    return this;
  }

  /** @param {Stretch} stretch @param {PackedBar} packed */
  #intern(stretch, [lane, row, kind, offset, length, name, note]) {
    const from_ns = stretch.from_ns + offset;
    const key = `${lane} ${row} ${from_ns} ${length} ${kind}`;
    const known = this.#known.get(key);
    if (known) return known;
    const texts = { name: stretch.texts[name], note: stretch.texts[note] };
    const bar = {
      lane,
      row,
      kind: KINDS[kind],
      from_ns,
      to_ns: from_ns + length,
      ...texts,
      awaited: null,
      examples: [],
    };
    this.#known.set(key, bar);
    this.lanes[lane] ??= [];
    this.lanes[lane][row] ??= [];
    this.lanes[lane][row].push(bar);
    return bar;
  }

  /** The parts of a span in which bars are missing. @param {Span} span */
  gapsIn(span) {
    const inside = this.covered.filter((covered) => meet(covered, span));
    const starts = [span.from_ns, ...inside.map((covered) => covered.to_ns)];
    const gaps = starts.map((from_ns, at) => ({ from_ns, to_ns: inside[at]?.from_ns ?? span.to_ns }));
    return gaps.filter((gap) => gap.to_ns > gap.from_ns);
  }

  /** The bars whose name or note holds a text, by start. Tables print `…` for any text, and `#` for a number. @param {string} text */
  search(text) {
    const literal = text.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    const wanted = new RegExp(literal.replaceAll("…", ".*").replaceAll("#", "(#|\\d+)"), "i");
    const bars = literal ? [...this.#known.values()] : [];
    const found = bars.filter((bar) => wanted.test(bar.name) || wanted.test(bar.note));
    return found.sort((a, b) => a.from_ns - b.from_ns);
  }

  get kinds() {
    const used = new Set([...this.#known.values()].map((bar) => bar.kind));
    return KINDS.filter((kind) => used.has(kind));
  }

  get size() {
    return this.#known.size;
  }
}

/** The bar at an instant, or else the nearest within `reach`. @param {Bar[]} bars @param {number} ns */
export function nearest(bars, ns, reach = Number.POSITIVE_INFINITY) {
  /** @param {Bar} bar */
  const distance = (bar) => Math.max(bar.from_ns - ns, ns - bar.to_ns, 0);
  const near = bars.filter((bar) => distance(bar) <= reach);
  return near.length ? near.reduce((best, bar) => (distance(bar) <= distance(best) ? bar : best)) : null;
}
