// What the timeline shows: the span in view, the example, the selection and the search's hits.
import { byId, setText } from "../dom.js";
import { describe, findingLink, legendEntry } from "./details.js";
import { rankKernels } from "./kernels.js";
import { freshPen, layOut, rowAt, rowOf, rowsInUse, themed, timeAt } from "./layout.js";
import { Painter } from "./painter.js";
import { nearest, Scene } from "./scene.js";
import { Switch } from "./switch.js";
import { Tiles } from "./tiles.js";
import { duration, instant, lengthOf, meet } from "./times.js";

const SHORTEST_VIEW = 1000;
/** Past this many bars, the fetched ones are dropped. */
const MOST_BARS = 400_000;

/** A table may call a bar by a longer name. @param {string} text */
function barName(text) {
  const cells = [...document.querySelectorAll("[data-bar] code")];
  const cell = cells.find((each) => each.textContent === text.trim())?.closest("td");
  return cell?.dataset.bar ?? text;
}

export class Viewer {
  /** @type {Example | null} */
  example = null;
  fix = new Switch();
  /** @type {Bar | null} */
  selected = null;
  /** @type {Set<Bar>} */
  hits = new Set();
  canvas = byId("timeline-canvas", HTMLCanvasElement);
  onDraw = () => {};
  #frame = 0;
  /** Until another stretch is chosen, rows are only added, so that none moves away under the pointer. @type {Set<string>} */
  #shown = new Set();

  /** @param {Explorer} explorer @param {string | undefined} address Where a server has the rest. */
  constructor(explorer, address) {
    this.explorer = explorer;
    this.view = explorer.window;
    this.recorded = this.#embedded();
    this.tiles = address ? new Tiles(address, explorer.tiles, (stretch) => this.#receive(stretch)) : null;
    this.#sceneChanged();
  }

  #embedded() {
    const scene = new Scene();
    for (const stretch of this.explorer.stretches) scene.add(stretch);
    for (const example of this.explorer.examples) scene.add(example.recorded, example);
    return scene;
  }

  /** @param {Stretch | null} stretch */
  #receive(stretch) {
    if (stretch && this.recorded.size > MOST_BARS) {
      this.recorded = this.#embedded();
      this.tiles?.forget();
      this.select(null);
    }
    if (stretch) this.recorded.add(stretch);
    this.#sceneChanged();
  }

  get scene() {
    return (this.fix.isOn && this.fix.scene) || this.recorded;
  }

  get layout() {
    return layOut(this.explorer.lanes, this.scene, this.#shown, this.canvas.clientWidth);
  }

  #sceneChanged() {
    byId("timeline-legend", HTMLElement).replaceChildren(...this.scene.kinds.map(legendEntry));
    this.search();
  }

  /** @param {Span} span @param {number} margin A share of the span, on each side. */
  show(span, margin = 0) {
    const slack = lengthOf(this.explorer) / 50;
    const [first, last] = [this.explorer.from_ns - slack, this.explorer.to_ns + slack];
    const length = Math.min(Math.max(lengthOf(span) * (1 + 2 * margin), SHORTEST_VIEW), last - first);
    const from_ns = Math.min(Math.max((span.from_ns + span.to_ns - length) / 2, first), last - length);
    this.view = { from_ns, to_ns: from_ns + length };
    this.redraw();
  }

  /** @param {number} pixels */
  pan(pixels) {
    const shift = timeAt(this.layout, this.view, pixels) - timeAt(this.layout, this.view, 0);
    this.show({ from_ns: this.view.from_ns + shift, to_ns: this.view.to_ns + shift });
  }

  /** @param {number} factor @param {number} [x] By default the selection stays in place, or else the middle. */
  zoom(factor, x) {
    const around = this.selected && meet(this.selected, this.view) ? this.#visible(this.selected) : this.view;
    const pivot = x === undefined ? (around.from_ns + around.to_ns) / 2 : timeAt(this.layout, this.view, x);
    const [from_ns, to_ns] = [this.view.from_ns, this.view.to_ns].map((ns) => pivot + (ns - pivot) * factor);
    if (to_ns - from_ns >= SHORTEST_VIEW) this.show({ from_ns, to_ns });
  }

  /** @param {Span} span */
  #visible(span) {
    return { from_ns: Math.max(span.from_ns, this.view.from_ns), to_ns: Math.min(span.to_ns, this.view.to_ns) };
  }

  /** Shows a stretch, with or without the fix of a finding. @param {Span} span @param {Example | null} example */
  visit(span, example = this.example) {
    this.example = example;
    byId("timeline-example", HTMLElement).replaceChildren(...(example ? ["For ", findingLink(example)] : []));
    this.#shown.clear();
    this.show(span, 0.01);
    this.#switchTo(span);
  }

  /** @param {Span} span */
  #switchTo(span) {
    this.fix.choose(this.example, span);
    this.select(null);
    this.#sceneChanged();
  }

  /** Goes to the nearest replay if none is in view. @param {boolean} isWanted */
  showFix(isWanted) {
    this.fix.isWanted = isWanted;
    const { replay } = this.fix;
    if (replay && (!isWanted || meet(replay, this.view))) this.#switchTo(replay);
    else this.visit(Switch.nearest(this.example, this.view));
  }

  /** @param {string} name */
  find(name) {
    byId("timeline-search", HTMLInputElement).value = name;
    this.select(null);
    this.search(1);
  }

  /** @param {Bar | null} bar */
  select(bar) {
    this.selected = bar;
    const lines = bar ? describe(bar, this.explorer.lanes, (other) => this.goTo(other)) : [];
    byId("timeline-details", HTMLElement).replaceChildren(...lines);
    this.redraw();
  }

  /** Selects a bar, and moves the view as little as lets one see it. @param {Bar} bar */
  goTo(bar) {
    const length = Math.min(lengthOf(this.view), 100 * lengthOf(bar));
    const isVisible = meet(bar, this.view) && length === lengthOf(this.view);
    if (!isVisible) this.show({ from_ns: bar.from_ns - length / 2, to_ns: bar.from_ns + length / 2 });
    this.select(bar);
    if (!document.activeElement?.closest("#timeline")) this.canvas.focus();
  }

  /** @param {number} x @param {number} y */
  barAt(x, y) {
    const layout = this.layout;
    const [ns, beside] = [x, x + 6].map((edge) => timeAt(layout, this.view, edge));
    return x < layout.left ? null : nearest(rowAt(layout, y)?.bars ?? [], ns, beside - ns);
  }

  /** Moves the selection along its row, or to another. @param {number} along @param {number} down */
  move(along, down) {
    const layout = this.layout;
    const rows = layout.rows.filter((row) => row.bars.some((bar) => meet(bar, this.view)));
    const from = this.selected && meet(this.selected, this.view) ? this.selected : null;
    const own = from && rowOf(layout, from);
    const row = rows[own ? rows.indexOf(own) + down : 0];
    if (!row) return;
    const { from_ns, to_ns } = this.#visible(from ?? this.view);
    const bar = from && along ? row.bars[row.bars.indexOf(from) + along] : nearest(row.bars, (from_ns + to_ns) / 2);
    if (bar && meet(bar, this.view)) this.select(bar);
    else if (bar) this.goTo(bar);
  }

  /** Finds the hits anew, and goes to the next or the previous. @param {number} direction */
  search(direction = 0) {
    const text = byId("timeline-search", HTMLInputElement).value;
    const hits = this.scene.search(barName(text));
    this.hits = new Set(hits);
    const current = this.selected ? hits.indexOf(this.selected) : -1;
    const inView = hits.findIndex((bar) => bar.to_ns > this.view.from_ns);
    const at = current < 0 ? Math.max(inView, 0) : (current + direction + hits.length) % hits.length;
    if (direction && hits.length) this.goTo(hits[at]);
    const place = hits.length && (direction || current >= 0) ? `${at + 1} of ` : "";
    const scope = this.scene.gapsIn(this.explorer).length ? " outside the shaded time" : "";
    const why = hits.length || scope ? "" : "; short calls that do nothing to the GPU are only in the tables";
    setText(byId("timeline-hits", HTMLElement), text.trim() ? `${place}${hits.length} found${scope}${why}` : "");
    this.redraw();
  }

  redraw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    const { explorer, view, fix } = this;
    const [gaps, recordedGaps] = [this.scene, this.recorded].map((scene) => scene.gapsIn(this.#visible(explorer)));
    // Both sides of the switch have the same rows.
    const replayed = fix.scene ? rowsInUse(explorer, fix.scene, view, []) : [];
    for (const row of [...rowsInUse(explorer, this.recorded, view, recordedGaps), ...replayed]) this.#shown.add(row);
    const { layout } = this;
    const painter = new Painter(freshPen(this.canvas, layout.height), layout, this.view);
    const { example } = this;
    painter.frame(this.explorer.lanes);
    for (const gap of gaps) {
      painter.shade(gap);
      if (!fix.isOn) painter.density(this.explorer, gap);
    }
    /** @param {Bar} bar */
    const isBlamed = (bar) => example !== null && bar.examples.includes(example) && !bar.kind.isOpen;
    for (const row of layout.rows) {
      painter.bars(row);
      painter.underline(row, themed("error"), isBlamed);
      painter.underline(row, themed("ink"), (bar) => this.hits.has(bar));
    }
    const blamed = layout.rows.flatMap((row) => row.bars.filter((bar) => isBlamed(bar) && bar.awaited));
    const shown = this.selected ?? blamed.find((bar) => meet(bar, this.view));
    if (this.selected) painter.outline(this.selected);
    if (shown) painter.arrow(shown);
    for (const span of fix.remainder) painter.caption(span);
    const kernels = rankKernels(
      layout.rows.flatMap((row) => row.bars),
      view,
      (name) => this.find(name),
    );
    const ranking = byId("timeline-kernels", HTMLElement);
    if (ranking.textContent !== kernels.map((each) => each.textContent).join("")) ranking.replaceChildren(...kernels);
    this.#tell(gaps);
    this.onDraw();
  }

  /** Says what is in view, as the flags that would select it. @param {Span[]} gaps */
  #tell(gaps) {
    const { from_ns, to_ns } = this.view;
    const [from, to] = [from_ns, to_ns].map((ns) => instant(Math.max(ns, 0), lengthOf(this.view) / 100));
    setText(byId("timeline-length", HTMLElement), duration(lengthOf(this.view)));
    setText(byId("timeline-flags", HTMLElement), `--from ${from} --to ${to}`);
    const shaded = gaps.reduce((sum, gap) => sum + lengthOf(gap), 0) / lengthOf(this.view);
    let caveat = "";
    if (this.fix.isOn) {
      caveat = "This is a prediction. It has no ranges or functions, and nothing outside the chosen stretch.";
    } else if (gaps.length && (this.tiles || shaded > 0.05)) {
      const remedy = this.tiles?.want(gaps) ?? "For each call and kernel, analyse the trace with these flags.";
      caveat = `The shaded time shows only how busy each lane was. ${remedy}`;
    }
    setText(byId("timeline-caveat", HTMLElement), caveat);
  }
}
