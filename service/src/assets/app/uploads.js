// Sends files, and follows each on a line of its own until it has a report.
import { byId, element } from "../dom.js";
import { answerOf, api, isSignedOut, pause, Refusal } from "./api.js";
import { cause, isSettled, progress, reportOf, result } from "./words.js";

const POLL_MS = 400;
/** How often a connection may break while the server answers other requests. */
const MOST_BREAKS = 3;
/** A browser has six connections to a server, and the list and the reports need some. */
const AT_ONCE = 3;

/** @typedef {(...state: (Node | string)[]) => void} Show */

/** fetch cannot report an upload's progress. @param {File} file @param {Show} show @returns {Promise<XMLHttpRequest>} */
function post(file, show) {
  const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
  request.open("POST", `/api/traces?${new URLSearchParams({ name: file.name })}`);
  request.upload.onprogress = (event) => show("uploading", progress(event.loaded / (event.total || 1)));
  request.send(file);
  return new Promise((resolve) => request.addEventListener("loadend", () => resolve(request)));
}

/** @param {File} file @param {Show} show @returns {Promise<Trace>} */
async function send(file, show) {
  for (let breaks = 0; breaks < MOST_BREAKS; ) {
    // A browser offers a folder as a file that cannot be read.
    await file
      .slice(0, 1)
      .arrayBuffer()
      .catch(() => Promise.reject(new Refusal(400, "this is a folder, or cannot be read; drop the files inside it")));
    /** @type {Terms} */
    const terms = await api("terms");
    if (file.size > terms.max_upload) throw new Refusal(413, terms.too_large);
    const { status, response } = await post(file, show);
    if (status && ![502, 503, 504].includes(status)) return answerOf(status, response);
    show(status === 503 ? "waiting for room in the server's queue" : "the connection broke; trying again");
    breaks += Number(status !== 503);
    await pause(2000);
  }
  throw new Refusal(
    0,
    "the connection broke again and again; if a proxy limits the size of uploads, use `unstall analyze`",
  );
}

export class Uploads {
  /** How many files are not on the server yet. */
  #unsent = 0;
  /** @type {Promise<unknown>[]} */
  #turns = Array(AT_ONCE).fill(Promise.resolve());
  #added = 0;

  /** @param {() => unknown} onChange */
  constructor(onChange) {
    this.onChange = onChange;
    // Leaving the page would cancel them, so meanwhile links open in another tab.
    addEventListener("click", ({ target }) => {
      const link = target instanceof Element && target.closest("a");
      if (link) link.target = this.#unsent ? "_blank" : "";
    });
    addEventListener("beforeunload", (event) => this.#unsent && !isSignedOut && event.preventDefault());
  }

  /** @param {File} file */
  add(file) {
    this.#unsent++;
    const turn = this.#added++ % AT_ONCE;
    this.follow(file.name, (show) => {
      const sent = this.#turns[turn].then(() => send(file, show)).finally(() => this.#unsent--);
      this.#turns[turn] = sent.catch(() => {});
      return sent;
    });
  }

  /** Returns the trace once it is settled. @param {string} name @param {(show: Show) => Promise<Trace>} submit */
  async follow(name, submit) {
    const state = element("span", {}, "waiting to be sent");
    const line = element("li", {}, element("b", {}, name), ": ", state);
    byId("uploads", HTMLElement).append(line);
    try {
      let trace = await submit((...parts) => state.replaceChildren(...parts));
      Object.assign(line.dataset, { id: trace.id, original: trace.original });
      if (trace.is_known) state.before("already here as ", element("b", {}, trace.title), ". ");
      this.onChange();
      while (!isSettled(trace)) {
        state.replaceChildren(...result(trace));
        await pause(POLL_MS);
        trace = await api(`traces/${trace.id}`);
      }
      state.replaceChildren(...result(trace));
      if (trace.status === "done") state.append(" ", element("a", { href: reportOf(trace) }, "Open the report"));
      return trace;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      state.replaceChildren(cause(error.message));
      return null;
    } finally {
      const dismiss = element("button", { className: "link", ariaLabel: `Dismiss ${name}` }, "Dismiss");
      dismiss.onclick = () => {
        line.remove();
        byId("files", HTMLElement).focus({ preventScroll: true });
      };
      line.append(" ", dismiss);
    }
  }
}
