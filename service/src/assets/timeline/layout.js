// Where rows and times lie on the canvas.
import { lengthOf } from "./times.js";

export const AXIS = 24;
export const BAR = 20;
const ROW = 23;
const NAMES = 190;
/** On a narrower canvas, a lane's name stands above it. */
const NARROW = 640;

/**
 * A row for each line of bars. A lane that only another scene uses is left out.
 * @param {Lane[]} lanes @param {import("./scene.js").Scene} scene @param {number} width @returns {Layout}
 */
export function layOut(lanes, scene, width) {
  const left = width < NARROW ? 0 : NAMES;
  /** @type {Row[]} */
  const rows = [];
  let top = AXIS + 4;
  lanes.forEach((lane, at) => {
    if (!scene.lanes[at] && !lane.working.length && !lane.other.length) return;
    top += left ? 4 : 20;
    for (let row = 0; row < lane.rows; row++, top += ROW) {
      rows.push({ lane: at, top, isFirst: row === 0, bars: scene.lanes[at]?.[row] ?? [] });
    }
  });
  return { width, height: top + 4, left, rows };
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
export const rowOf = (layout, bar) => layout.rows.filter((row) => row.lane === bar.lane)[bar.row];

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
