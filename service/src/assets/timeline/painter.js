// Draws one frame. The painted share of a row is the share of the time that it was busy, at any zoom.
import { AXIS, BAR, rowOf, themed, timeAt, xOf } from "./layout.js";
import { densityKinds } from "./scene.js";
import { meet, ticks } from "./times.js";

/** A narrower bar only adds to its pixel's column. */
const WHOLE_BAR = 2;
const LEAST_HEIGHT = 2;

export class Painter {
  /** @param {CanvasRenderingContext2D} pen @param {Layout} layout @param {Span} view */
  constructor(pen, layout, view) {
    this.pen = pen;
    this.layout = layout;
    this.view = view;
  }

  /** @param {number} ns */
  #x(ns) {
    return Math.min(Math.max(xOf(this.layout, this.view, ns), this.layout.left), this.layout.width);
  }

  /** @param {string} colour @param {number} x @param {number} y @param {number} width @param {number} height */
  #fill(colour, x, y, width, height) {
    this.pen.fillStyle = colour;
    this.pen.fillRect(x, y, width, height);
  }

  /** As much as fits. @param {string} text @param {string} ink @param {number} x @param {number} y @param {number} room */
  #text(text, ink, x, y, room) {
    const fitting = Math.floor((text.length * room) / this.pen.measureText(text).width);
    this.pen.fillStyle = ink;
    if (fitting >= text.length) this.pen.fillText(text, x, y);
    else if (fitting > 3) this.pen.fillText(`${text.slice(0, fitting - 2)}…`, x, y, room);
  }

  /** The axis, and each lane's name and ground. @param {Lane[]} lanes */
  frame(lanes) {
    const { left, width, height, rows } = this.layout;
    const [ground, faint, ink, rule] = ["lane", "faint", "ink", "rule"].map(themed);
    for (const row of rows) this.#fill(ground, left, row.top, width - left, BAR);
    for (const tick of ticks(this.view, Math.max(2, (width - left) / 85))) {
      const [x, room] = [this.#x(tick.ns), this.pen.measureText(tick.text).width];
      this.#fill(rule, x, AXIS - 5, 1, height - AXIS);
      this.#text(tick.text, faint, Math.max(0, Math.min(x - room / 2, width - room)), 10, room + 1);
    }
    for (const row of rows.filter((each) => each.isFirst)) {
      const lane = lanes[row.lane];
      this.#text(lane.label, lane.is_gpu ? ink : faint, 0, row.top + (left ? BAR / 2 : -9), (left || width) - 8);
    }
  }

  /** Shades a span whose bars are not known. @param {Span} gap */
  shade(gap) {
    const left = this.#x(gap.from_ns);
    this.#fill("#8c959f26", left, AXIS, this.#x(gap.to_ns) - left, this.layout.height);
  }

  /** Names a span that holds no bars. @param {Span & {text: string, isGain: boolean}} span */
  caption(span) {
    const [left, right, ink] = [this.#x(span.from_ns), this.#x(span.to_ns), themed(span.isGain ? "gain" : "faint")];
    this.#fill(`${ink}26`, left, AXIS, right - left, this.layout.height);
    if (span.isGain && right > left) this.#fill(ink, left, AXIS, 2, this.layout.height);
    const room = this.pen.measureText(span.text).width + 10;
    if (right <= left || (!span.isGain && room > right - left)) return;
    // A narrow saving has its words before it.
    const x = room > right - left ? Math.max(left - room, 0) : (left + right - room) / 2;
    this.#fill(themed("page"), x, AXIS + 8, room, BAR);
    this.#text(span.text, ink, x + 5, AXIS + 9 + BAR / 2, room);
  }

  /** @param {Explorer} explorer @param {Span} gap */
  density(explorer, gap) {
    /** The mean of a series under one pixel. @param {number[]} series @param {number} x */
    const mean = (series, x) => {
      const [from, to] = [x, x + 1].map((edge) => {
        const share = (timeAt(this.layout, this.view, edge) - explorer.from_ns) / (explorer.to_ns - explorer.from_ns);
        return Math.max(0, share * series.length);
      });
      const slices = series.slice(Math.floor(from), Math.ceil(to));
      return slices.reduce((sum, percent) => sum + percent, 0) / (100 * slices.length || 1);
    };
    this.pen.globalAlpha = 0.65;
    for (const row of this.layout.rows.filter((each) => each.isFirst)) {
      const lane = explorer.lanes[row.lane];
      const [working, other] = densityKinds(lane);
      for (let x = Math.round(this.#x(gap.from_ns)); x < Math.round(this.#x(gap.to_ns)); x++) {
        this.#column(row, x, [
          [working, mean(lane.working, x)],
          [other, mean(lane.other, x)],
        ]);
      }
    }
    this.pen.globalAlpha = 1;
  }

  /** @param {Row} row @param {number} x @param {Iterable<[Kind, number]>} shares */
  #column(row, x, shares) {
    let used = 0;
    for (const [kind, share] of shares) {
      const height = share && Math.min(Math.max(BAR * share, LEAST_HEIGHT - used), BAR - used);
      used += height;
      this.#fill(kind.colour, x, row.top + BAR - used, 1, height);
    }
  }

  /** @param {Row} row */
  bars(row) {
    /** @type {Map<number, Map<Kind, number>>} */
    const columns = new Map();
    const seam = themed("lane");
    for (const bar of row.bars.filter((each) => meet(each, this.view))) {
      const [left, right] = [this.#x(bar.from_ns), this.#x(bar.to_ns)];
      if (right - left >= WHOLE_BAR) {
        this.#fill(bar.kind.colour, left, row.top, right - left, BAR);
        if (right - left > 6 && !bar.kind.isOpen) this.#fill(seam, right - 0.7, row.top, 0.7, BAR);
        if (right - left > 34) this.#text(bar.name, bar.kind.ink, left + 4, row.top + BAR / 2 + 1, right - left - 8);
        continue;
      }
      for (let x = Math.floor(left); x < right; x++) {
        const shares = columns.get(x) ?? new Map();
        shares.set(bar.kind, (shares.get(bar.kind) ?? 0) + Math.min(right, x + 1) - Math.max(left, x));
        columns.set(x, shares);
      }
    }
    for (const [x, shares] of columns) this.#column(row, x, shares);
  }

  /** @param {Row} row @param {string} colour @param {(bar: Bar) => boolean} isWanted */
  underline(row, colour, isWanted) {
    for (const bar of row.bars.filter((each) => meet(each, this.view) && isWanted(each))) {
      const left = this.#x(bar.from_ns);
      this.#fill(colour, left, row.top + BAR - 1, Math.max(this.#x(bar.to_ns) - left, 2), 3.5);
    }
  }

  /** @param {Bar} bar */
  outline(bar) {
    const [row, left] = [rowOf(this.layout, bar), this.#x(bar.from_ns)];
    if (!row || !meet(bar, this.view)) return;
    Object.assign(this.pen, { strokeStyle: themed("ink"), lineWidth: 2 });
    this.pen.strokeRect(left, row.top, Math.max(this.#x(bar.to_ns) - left, 1), BAR);
  }

  /** From a dot on a bar to the end of what it waited for. @param {Bar} bar */
  arrow(bar) {
    const [from, to] = [bar, bar.awaited].map((each) => each && rowOf(this.layout, each));
    if (!bar.awaited || !from || !to || !meet(bar, this.view)) return;
    const [fromY, toY] = [from.top + BAR / 2, to.top + BAR / 2];
    const toX = this.#x(bar.awaited.to_ns) - 2;
    const fromX = Math.max(this.#x(bar.from_ns) + 1, Math.min(toX - 50, this.#x(bar.to_ns) - 1));
    const angle = Math.atan2(toY - fromY, toX - fromX);
    const path = new Path2D(`M${fromX} ${fromY}L${toX} ${toY}`);
    for (const side of [-0.45, 0.45]) {
      path.moveTo(toX, toY);
      path.lineTo(toX - 10 * Math.cos(angle + side), toY - 10 * Math.sin(angle + side));
    }
    path.moveTo(fromX + 2, fromY);
    path.arc(fromX, fromY, 2, 0, 2 * Math.PI);
    // The wider stroke keeps it visible on any bar.
    for (const style of [
      { strokeStyle: themed("page"), lineWidth: 4 },
      { strokeStyle: themed("ink"), lineWidth: 1.6 },
    ]) {
      Object.assign(this.pen, style).stroke(path);
    }
  }
}
