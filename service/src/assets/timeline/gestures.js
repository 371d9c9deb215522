// Turns mouse and touch input into pans, zooms and taps.

/** A pointer that moves less than this many pixels has tapped. */
const TAP = 5;

/**
 * @typedef {object} Gestures
 * @property {(pixels: number) => void} pan Later times come into view.
 * @property {(factor: number, x: number) => void} zoom The view's length is multiplied, and `x` stays in place.
 * @property {(x: number, y: number) => void} tap
 */

/** @param {HTMLCanvasElement} canvas @param {Gestures} on */
export function listen(canvas, on) {
  /** The x of each pointer that is down. @type {Map<number, number>} */
  const down = new Map();
  let travelled = 0;
  // A plain wheel scrolls the page past the canvas, except from a click on it until Esc or until the pointer leaves.
  let hasWheel = false;
  const freeWheel = () => {
    hasWheel = false;
  };
  canvas.addEventListener("pointerleave", freeWheel);
  document.addEventListener("keydown", (event) => event.key === "Escape" && freeWheel());
  canvas.addEventListener("pointerdown", (event) => {
    hasWheel = true;
    canvas.setPointerCapture(event.pointerId);
    travelled = down.size ? TAP : 0;
    down.set(event.pointerId, event.offsetX);
  });
  canvas.addEventListener("pointermove", (event) => {
    const before = down.get(event.pointerId);
    if (before === undefined) return;
    const other = [...down].find(([id]) => id !== event.pointerId)?.[1];
    down.set(event.pointerId, event.offsetX);
    travelled += Math.abs(event.offsetX - before);
    if (other === undefined) on.pan(before - event.offsetX);
    else on.zoom(Math.max(Math.abs(before - other), TAP) / Math.max(Math.abs(event.offsetX - other), TAP), other);
  });
  canvas.addEventListener("pointerup", (event) => {
    if (down.delete(event.pointerId) && travelled < TAP) on.tap(event.offsetX, event.offsetY);
  });
  canvas.addEventListener("pointercancel", (event) => down.delete(event.pointerId));
  canvas.addEventListener("wheel", (event) => {
    const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (!isSideways && !event.ctrlKey && !event.metaKey && !hasWheel) return;
    event.preventDefault();
    if (isSideways) on.pan(event.deltaX);
    else on.zoom(Math.exp(event.deltaY / 300), event.offsetX);
  });
}
