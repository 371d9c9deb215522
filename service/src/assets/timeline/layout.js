// Where rows and times lie on the canvas.
import { lengthOf, meet } from "./times.js";

export const AXIS = 24;
export const BAR = 20;
const ROW = 23;
const NAMES = 230;
/** On a narrower canvas, a lane's name stands above it. */
const NARROW = 640;

/**
 * The rows that have something in view, as `lane row`.
 * @param {Explorer} explorer @param {import("./scene.js").Scene} scene @param {Span} view @param {Span[]} gaps
 */
export function rowsInUse(explorer, scene, view, gaps) {
  /** @param {number[]} series @param {Span} gap */
  const isDense = (series, gap) => {
    const [from, to] = [gap.from_ns, gap.to_ns].map(
      (ns) => (series.length * (ns - explorer.from_ns)) / lengthOf(explorer),
    );
    return series.slice(Math.floor(from), Math.ceil(to)).some(Boolean);
  };
  return explorer.lanes.flatMap((lane, at) => {
    const hasDensity = gaps.some((gap) => isDense(lane.working, gap) || isDense(lane.other, gap));
    /** @param {number} row */
    const isUsed = (row) => (hasDensity && row === 0) || scene.lanes[at]?.[row]?.some((bar) => meet(bar, view));
    return [...Array(lane.rows).keys()].filter(isUsed).map((row) => `${at} ${row}`);
  });
}

/**
 * The GPU's lanes come first.
 * @param {Lane[]} lanes @param {import("./scene.js").Scene} scene @param {Set<string>} shown @param {number} width
 * @returns {Layout}
 */
export function layOut(lanes, scene, shown, width) {
  const left = width < NARROW ? 0 : NAMES;
  /** @type {Row[]} */
  const rows = [];
  let top = AXIS + 4;
  for (const lane of [...lanes.keys()].sort((a, b) => Number(lanes[b].is_gpu) - Number(lanes[a].is_gpu))) {
    const own = [...Array(lanes[lane].rows).keys()].filter((row) => shown.has(`${lane} ${row}`));
    if (own.length) top += left ? 4 : 20;
    for (const row of own) {
      rows.push({ lane, row, top, isFirst: row === own[0], bars: scene.lanes[lane]?.[row] ?? [] });
      top += ROW;
    }
  }
  return { width, height: Math.max(top, AXIS + ROW) + 4, left, rows };
}

/** @param {Layout} layout @param {Span} view @param {number} ns */
export const xOf = (layout, view, ns) =>
  layout.left + ((layout.width - layout.left) * (ns - view.from_ns)) / lengthOf(view);

/** @param {Layout} layout @param {Span} view @param {number} x */
export const timeAt = (layout, view, x) =>
  view.from_ns + (lengthOf(view) * (x - layout.left)) / (layout.width - layout.left);

/** @param {Layout} layout @param {number} y */
export const rowAt = (layout, y) => layout.rows.find((row) => y >= row.top - 1 && y < row.top + ROW);

/** @param {Layout} layout @param {Bar} bar */
export const rowOf = (layout, bar) => layout.rows.find((row) => row.lane === bar.lane && row.row === bar.row);

/** Sizes a canvas for the screen's pixels, and clears it. @param {HTMLCanvasElement} canvas @param {number} height */
export function freshPen(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(pen, { font: "12.5px system-ui, sans-serif", textBaseline: "middle" });
}

/** A colour of the page, which differs between light and dark. @param {string} name */
export const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
