// On a served page: fetches the stretches that come into view.
import { meet } from "./times.js";

/** A view over more of them stays a density. */
const MOST_TILES = 4;

export class Tiles {
  /** @type {Set<Span>} */
  #asked = new Set();
  #failure = "";

  /** @param {string} address @param {number[]} edges @param {(stretch: Stretch | null) => void} onAnswer */
  constructor(address, edges, onAnswer) {
    this.address = address;
    this.spans = edges.slice(1).map((to_ns, at) => ({ from_ns: edges[at], to_ns }));
    this.onAnswer = onAnswer;
  }

  /** Asks for what the gaps lack, and says why they are still shaded. @param {Span[]} gaps */
  want(gaps) {
    const needed = this.spans.filter((span) => gaps.some((gap) => meet(gap, span)));
    if (needed.length > MOST_TILES) return "Zoom in for each call and kernel.";
    for (const span of needed) if (!this.#asked.has(span)) this.#fetch(span);
    return this.#failure || "Loading its calls and kernels…";
  }

  forget() {
    this.#asked.clear();
  }

  /** @param {Span} span */
  async #fetch(span) {
    this.#asked.add(span);
    try {
      const answer = await fetch(`${this.address}&at=${span.from_ns}`);
      if (answer.status >= 500 || answer.status === 429) throw new Error(answer.statusText);
      const body = await answer.json();
      this.#failure = answer.ok ? "" : `The server has no more: ${body.error}.`;
      this.onAnswer(answer.ok ? body : null);
    } catch {
      this.#failure = "The server does not answer; trying again.";
      setTimeout(() => this.#asked.delete(span) && this.onAnswer(null), 2000);
      this.onAnswer(null);
    }
  }
}
