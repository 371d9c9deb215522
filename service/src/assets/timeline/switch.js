// The "with this fix" switch: which replay it stands for, and what that gains.
import { byId, setText } from "../dom.js";
import { Scene } from "./scene.js";
import { duration, lengthOf } from "./times.js";

/** 1 for equal spans, and 0 or less for those that are apart. @param {Span} a @param {Span} b */
const likeness = (a, b) =>
  (Math.min(a.to_ns, b.to_ns) - Math.max(a.from_ns, b.from_ns)) /
  (Math.max(a.to_ns, b.to_ns) - Math.min(a.from_ns, b.from_ns));

/** @param {Gain} gain @param {string | null} mask */
function gainWords({ steps, before_ns, after_ns }, mask) {
  const saved = before_ns - after_ns;
  const [before, after, saving] = [before_ns, after_ns, saved].map((ns) => duration(ns / (steps || 1)));
  const what = ["This stretch", "This step"][steps] ?? "The mean step here";
  const worth =
    saved > before_ns / 1000
      ? `saves ${saving} (${Number(((100 * saved) / before_ns).toPrecision(2))}%)`
      : "saves nothing";
  return `${what}${mask ? `, with ${mask} fixed too` : ""}: ${before} → ${after}, ${worth}`;
}

export class Switch {
  /** It stays on through stretches that have no replay. */
  isWanted = false;
  /** That of the chosen stretch, whether or not it is shown. @type {Fixed | null} */
  replay = null;
  /** @type {Scene | null} */
  scene = null;
  input = byId("timeline-fix", HTMLInputElement);

  get isOn() {
    return this.isWanted && this.replay !== null;
  }

  /** The replay that is most like a span. @param {Example | null} example @param {Span} span */
  static nearest(example, span) {
    const replays = example?.fixed ?? [];
    return replays.reduce(
      (best, each) => (likeness(each, span) > Math.max(likeness(best, span), 0) ? each : best),
      replays[0],
    );
  }

  /** @param {Example | null} example @param {Span} span */
  choose(example, span) {
    this.replay = example?.fixed.find((each) => likeness(each, span) === 1) ?? null;
    this.scene = example && this.replay ? new Scene().add(this.replay, example) : null;
    this.input.checked = this.isOn;
    byId("timeline-switch", HTMLElement).hidden = !example?.fixed.length;
    const words = this.replay
      ? gainWords(this.replay.gain, example?.mask ?? null)
      : "The page has no replay of this stretch.";
    setText(byId("timeline-gain", HTMLElement), words);
  }

  /** What lies between the replay's end and the recording's. @returns {(Span & {text: string, isGain: boolean})[]} */
  get remainder() {
    if (!this.isOn || !this.replay) return [];
    const { from_ns, gain } = this.replay;
    const saved = { from_ns: from_ns + gain.after_ns, to_ns: from_ns + gain.before_ns };
    const cost = { from_ns: saved.to_ns, to_ns: saved.to_ns + gain.recorder_ns };
    return [
      { ...saved, text: `saved: ${duration(lengthOf(saved))}`, isGain: true },
      { ...cost, text: "the recorder's cost", isGain: false },
    ].filter((span) => lengthOf(span) > 0);
  }
}
