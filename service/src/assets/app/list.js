// The list of traces. It keeps its page, its search and the focus, also over a visit to a report.
import { byId, element, setText } from "../dom.js";
import { api, attempt, Refusal } from "./api.js";
import { isTicked, tick } from "./ticked.js";
import { dateOf, isSettled, reportOf, result, titleOf } from "./words.js";

const PAGE_SIZE = 20;
const BUSY_POLL_MS = 400;
const IDLE_POLL_MS = 4000;

export class List {
  /** @type {{ offset: number, q: string, focus: string, scroll: number }} */
  #place = { offset: 0, q: "", focus: "", scroll: 0, ...JSON.parse(sessionStorage.getItem("place") ?? "{}") };
  /** Each shown row, by what it was made from. @type {Map<string, HTMLElement>} */
  #rows = new Map();
  #request = 0;
  #timer = 0;

  /** @param {(trace: Trace) => void} chooseWindow */
  constructor(chooseWindow) {
    this.chooseWindow = chooseWindow;
    const search = Object.assign(byId("search", HTMLInputElement), { value: this.#place.q });
    search.oninput = () => this.#turnTo(0, search.value);
    byId("newer", HTMLElement).onclick = () => this.#turnTo(this.#place.offset - PAGE_SIZE);
    byId("older", HTMLElement).onclick = () => this.#turnTo(this.#place.offset + PAGE_SIZE);
    addEventListener("pagehide", () => {
      const place = { ...this.#place, focus: document.activeElement?.id, scroll: scrollY };
      sessionStorage.setItem("place", JSON.stringify(place));
    });
  }

  async open() {
    await this.refresh();
    scrollTo(0, this.#place.scroll);
    document.getElementById(this.#place.focus)?.focus({ preventScroll: true });
  }

  /** @param {number} offset */
  #turnTo(offset, q = this.#place.q) {
    Object.assign(this.#place, { offset: Math.max(0, offset), q });
    return attempt(() => this.refresh());
  }

  /** @returns {Promise<void>} */
  async refresh() {
    const [request, { offset, q }] = [++this.#request, this.#place];
    /** @type {Page} */
    const page = await api(`traces?${new URLSearchParams({ offset: `${offset}`, limit: `${PAGE_SIZE}`, q })}`);
    if (request !== this.#request) return;
    if (!page.traces.length && offset) return this.#turnTo(offset - PAGE_SIZE);
    this.#show(page.traces);
    const last = offset + page.traces.length;
    const none = q.trim() ? `No trace matches "${q.trim()}".` : "No traces.";
    setText(byId("count", HTMLElement), page.total ? `${offset + 1} to ${last} of ${page.total}` : none);
    byId("newer", HTMLButtonElement).disabled = !offset;
    byId("older", HTMLButtonElement).disabled = last >= page.total;
    clearTimeout(this.#timer);
    const wait = page.traces.every(isSettled) ? IDLE_POLL_MS : BUSY_POLL_MS;
    this.#timer = setTimeout(() => this.refresh(), wait);
  }

  /** Unchanged rows stay in place, so that a click or a selection in them survives. @param {Trace[]} traces */
  #show(traces) {
    const [list, focus] = [byId("traces", HTMLElement), document.activeElement?.id];
    const keyed = traces.map((trace) => ({ trace, key: JSON.stringify(trace) }));
    this.#rows = new Map(keyed.map(({ trace, key }) => [key, this.#rows.get(key) ?? this.#row(trace)]));
    const rows = [...this.#rows.values()];
    for (const old of [...list.children]) if (!rows.some((row) => row === old)) old.remove();
    rows.forEach((row, at) => {
      if (list.children[at] !== row) list.insertBefore(row, list.children[at] ?? null);
      byId(`tick-${traces[at].id}`, HTMLInputElement).checked = isTicked(traces[at]);
    });
    if (focus && document.activeElement === document.body) (document.getElementById(focus) ?? list).focus();
  }

  /** @param {Trace} trace */
  async #delete(trace) {
    await api(`traces/${trace.id}`, "DELETE").catch((error) => {
      if (!(error instanceof Refusal && error.status === 404)) throw error;
    });
    tick(trace, false);
    for (const line of document.querySelectorAll(`#uploads [data-id="${trace.id}"]`)) line.remove();
    await this.refresh();
  }

  /** @param {Trace} trace */
  #row(trace) {
    const [isDone, title, { id }] = [trace.status === "done", titleOf(trace), trace];
    const box = element("input", { id: `tick-${id}`, type: "checkbox", disabled: !isDone, ariaLabel: `Tick ${title}` });
    box.onchange = () => tick(trace, box.checked);
    const narrow = element("button", { id: `window-${id}`, ariaLabel: `Window of ${title}` }, "Window…");
    narrow.onclick = () => this.chooseWindow(trace);
    const remove = element("button", { id: `delete-${id}`, ariaLabel: `Delete ${title}` }, "Delete");
    remove.onclick = () => confirm(`Delete ${title} and its reports?`) && attempt(() => this.#delete(trace));
    /** @param {string} kind @param {string} text */
    const link = (kind, text) => element("a", { id: `${kind}-${id}`, href: reportOf(trace, kind) }, text);
    const facts = [trace.headline, `uploaded ${dateOf(trace.uploaded_at)}`].filter(Boolean).join(" · ");
    const files = isDone ? [link("png", "png"), link("json", "json")] : [];
    return element(
      "li",
      {},
      box,
      element("b", {}, isDone ? link("html", title) : title),
      element("span", { className: "group" }, ...files, narrow, remove),
      element("p", {}, ...result(trace)),
      element("p", { className: "faint" }, facts),
    );
  }
}
