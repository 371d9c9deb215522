// The chart of step times, which is a slider over the steps.
import { freshPen, themed } from "./layout.js";
import { duration, lengthOf, meet } from "./times.js";

const CHART = { left: 56, top: 8, plot: 64, height: 92 };

/** @param {Span} step @param {Span} view */
const isMostlyIn = (step, view) =>
  2 * (Math.min(step.to_ns, view.to_ns) - Math.max(step.from_ns, view.from_ns)) > lengthOf(step);

export class StepChart {
  #chosen = 0;

  /** @param {HTMLCanvasElement} canvas @param {Step[]} steps @param {(step: Step) => void} onChoice */
  constructor(canvas, steps, onChoice) {
    this.canvas = canvas;
    this.steps = steps;
    /** @param {number} at */
    const choose = (at) => onChoice(steps[Math.min(Math.max(at, 0), steps.length - 1)]);
    canvas.addEventListener("click", (event) => choose(Math.floor((event.offsetX - CHART.left) / this.#width)));
    canvas.addEventListener("keydown", (event) => {
      const [before, after] = [this.#chosen - 1, this.#chosen + 1];
      const keys = {
        ArrowLeft: before,
        ArrowDown: before,
        ArrowRight: after,
        ArrowUp: after,
        Home: 0,
        End: steps.length,
      };
      const at = new Map(Object.entries(keys)).get(event.key);
      if (at === undefined) return;
      event.preventDefault();
      choose(at);
    });
  }

  get #width() {
    return (this.canvas.clientWidth - CHART.left) / this.steps.length;
  }

  /** The steps in view stand out. @param {Span} view @param {number} typical */
  draw(view, typical) {
    const middle = (view.from_ns + view.to_ns) / 2;
    this.#chosen = Math.max(0, this.steps.filter((step) => step.from_ns <= middle).length - 1);
    const chosen = this.steps[this.#chosen];
    this.canvas.ariaValueNow = `${chosen.number}`;
    this.canvas.ariaValueText = `step ${chosen.number}: ${duration(lengthOf(chosen))}`;

    const pen = freshPen(this.canvas, CHART.height);
    const [longest, bottom, width] = [Math.max(...this.steps.map(lengthOf)), CHART.top + CHART.plot, this.#width];
    this.steps.forEach((step, at) => {
      const height = Math.max(1, (CHART.plot * lengthOf(step)) / longest);
      pen.globalAlpha = (step === chosen && meet(step, view)) || isMostlyIn(step, view) ? 1 : 0.45;
      pen.fillStyle = lengthOf(step) >= 1.5 * typical ? "#e69f00" : themed("link");
      pen.fillRect(CHART.left + at * width, bottom - height, Math.max(0.8 * width, width - 4), height);
    });
    Object.assign(pen, { globalAlpha: 1, fillStyle: themed("faint"), textAlign: "right" });
    pen.fillText(duration(longest), CHART.left - 6, CHART.top);
    pen.fillText("0", CHART.left - 6, bottom);
    if (!meet(chosen, view)) return;
    const x = CHART.left + (this.#chosen + 0.4) * width;
    const half = pen.measureText(this.canvas.ariaValueText).width / 2;
    Object.assign(pen, { fillStyle: themed("ink"), textAlign: "center" });
    pen.fillRect(x - 1, bottom, 2, 5);
    pen.fillText(this.canvas.ariaValueText, Math.min(x, this.canvas.clientWidth - half), bottom + 13);
  }
}
