// The list of traces. It keeps its page, its search and the focus, also over a visit to a report.
import { byId, element, setText } from "../dom.js";
import { api, attempt, Refusal, unlessGone } from "./api.js";
import { dropDeleted, isTicked, tick, untickAll } from "./ticked.js";
import { dateOf, isSettled, reportOf, result } from "./words.js";

const PAGE_SIZE = 20;
const BUSY_POLL_MS = 400;
const IDLE_POLL_MS = 4000;
/** As many as a job's page takes. */
const MOST_TICKS = 256;

/** A trace that passed a limit may still be analysed in part. @param {Trace} trace */
const hasWindows = (trace) =>
  trace.status === "done"
    ? !trace.is_dump
    : trace.status === "failed" && ["too-large", "timed-out"].includes(`${trace.failure}`);

export class List {
  /** @type {{ offset: number, q: string, focus: string, scroll: number }} */
  #place = { offset: 0, q: "", focus: "", scroll: 0, ...JSON.parse(sessionStorage.getItem("place") ?? "{}") };
  /** Each shown row, by what it was made from. @type {Map<string, HTMLElement>} */
  #rows = new Map();
  #request = 0;
  #timer = 0;
  /** It changes when a trace comes or goes. */
  #state = "";

  /** @param {(trace: Trace) => void} chooseWindow */
  constructor(chooseWindow) {
    this.chooseWindow = chooseWindow;
    const search = Object.assign(byId("search", HTMLInputElement), { value: this.#place.q });
    search.oninput = () => this.#turnTo(0, search.value);
    byId("newer", HTMLElement).onclick = () => this.#turnTo(this.#place.offset - PAGE_SIZE);
    byId("older", HTMLElement).onclick = () => this.#turnTo(this.#place.offset + PAGE_SIZE);
    byId("tick-all", HTMLElement).onclick = () => attempt(() => this.#tickAll());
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

  /** Neither a search nor a later page may hide a new upload. */
  showNewest() {
    byId("search", HTMLInputElement).value = "";
    return this.#turnTo(0, "");
  }

  /** Ticks what the search finds, on all pages, and nothing else. */
  async #tickAll() {
    /** @type {Page} */
    const page = await api(`traces?${new URLSearchParams({ limit: `${MOST_TICKS}`, q: this.#place.q })}`);
    if (page.total > MOST_TICKS)
      throw new Refusal(0, `A job may have ${MOST_TICKS} traces. Search for its name first.`);
    untickAll();
    for (const trace of page.traces) if (trace.status === "done") tick(trace, true);
    await this.refresh();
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
    const [before, state] = [this.#state, `${page.total} ${page.traces[0]?.id}`];
    this.#state = state;
    if (state !== before) await dropDeleted();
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
    await unlessGone(api(`traces/${trace.id}`, "DELETE"));
    for (const line of document.querySelectorAll(
      `#uploads [data-id="${trace.id}"], #uploads [data-original="${trace.id}"]`,
    ))
      line.remove();
    await dropDeleted();
    await this.refresh();
  }

  /** @param {Trace} trace */
  #row(trace) {
    const [isDone, title, { id }] = [trace.status === "done", trace.title, trace];
    const box = element("input", { id: `tick-${id}`, type: "checkbox", disabled: !isDone, ariaLabel: `Tick ${title}` });
    box.onchange = () => tick(trace, box.checked);
    const narrow = element("button", { id: `window-${id}`, ariaLabel: `Window of ${title}` }, "Window…");
    narrow.onclick = () => this.chooseWindow(trace);
    const remove = element("button", { id: `delete-${id}`, ariaLabel: `Delete ${title}` }, "Delete");
    const windows = trace.windows ? `, with ${trace.windows} ${trace.windows > 1 ? "windows" : "window"} of it` : "";
    remove.onclick = () => confirm(`Delete ${title} and its reports${windows}?`) && attempt(() => this.#delete(trace));
    /** @param {string} kind @param {string} text */
    const link = (kind, text) => element("a", { id: `${kind}-${id}`, href: reportOf(trace, kind) }, text);
    const names = trace.also_named.length ? `also named ${trace.also_named.join(", ")}` : "";
    const facts = [trace.headline, `uploaded ${dateOf(trace.uploaded_at)}`, names].filter(Boolean).join(" · ");
    const files = isDone ? [link("png", "png"), link("json", "json")] : [];
    return element(
      "li",
      {},
      box,
      element("b", {}, isDone ? link("html", title) : title),
      element("span", { className: "group" }, ...files, ...(hasWindows(trace) ? [narrow] : []), remove),
      element("p", {}, ...result(trace)),
      element("p", { className: "faint" }, facts),
    );
  }
}
