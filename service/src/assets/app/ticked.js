// The ticked traces: two to compare, or the ranks of a job. They last as long as the tab.
import { byId, element } from "../dom.js";
import { api, unlessGone } from "./api.js";
import { dateOf } from "./words.js";

/** Before, then after. @type {Trace[]} */
let ticked = JSON.parse(sessionStorage.getItem("ticked") ?? "[]");

/** @param {Trace} trace */
export const isTicked = (trace) => ticked.some((other) => other.id === trace.id);

/** The earlier run comes first, and else the earlier upload. @param {Trace} trace @param {boolean} isOn */
export function tick(trace, isOn) {
  /** @param {Trace} each */
  const key = (each) => `${each.recorded_at ?? each.uploaded_at} ${each.uploaded_at}`;
  ticked = ticked.filter((other) => other.id !== trace.id).concat(isOn ? [trace] : []);
  ticked.sort((a, b) => (key(a) < key(b) ? -1 : 1));
  showTicked();
}

/** @param {string} role @param {Trace} trace */
function side(role, trace) {
  const when = trace.recorded_at ? `recorded ${dateOf(trace.recorded_at)}` : `uploaded ${dateOf(trace.uploaded_at)}`;
  const facts = element("span", { className: "faint" }, [trace.headline, when].filter(Boolean).join(" · "));
  return [element("dt", {}, role), element("dd", {}, element("b", {}, trace.title), " ", facts)];
}

export function showTicked() {
  sessionStorage.setItem("ticked", JSON.stringify(ticked));
  const [before, after] = ticked;
  const isOneRun = new Set(ticked.map((trace) => trace.digest)).size < ticked.length;
  const isPair = ticked.length === 2 && !isOneRun;
  let hint = ticked.length < 2 ? "Tick two to compare them, or all ranks of a job." : `${ticked.length} ticked.`;
  if (isOneRun) hint = "Two of these are windows of one run, so they cannot be compared. Tick another run.";
  byId("hint", HTMLElement).textContent = hint;
  const names = [element("dt", {}, "Ticked"), element("dd", {}, ticked.map((trace) => trace.title).join(", "))];
  const named = isPair ? [...side("Before", before), ...side("After", after)] : names;
  byId("pair", HTMLElement).replaceChildren(...(ticked.length ? named : []));
  byId("swap", HTMLElement).hidden = !isPair;
  byId("untick", HTMLElement).hidden = !ticked.length;
  const links = {
    compare: isPair && `/api/diff.html?before=${before.id}&after=${after.id}`,
    job: ticked.length > 1 && !isOneRun && `/api/job.html?ids=${ticked.map((trace) => trace.id).join(",")}`,
  };
  for (const [id, href] of Object.entries(links)) Object.assign(byId(id, HTMLElement), { hidden: !href, href });
}

export function swap() {
  ticked.reverse();
  showTicked();
}

export function untickAll() {
  ticked = [];
  showTicked();
}

/** Unticks what has been deleted, here or elsewhere. */
export async function dropDeleted() {
  for (const trace of ticked) if (!(await unlessGone(api(`traces/${trace.id}`)))) tick(trace, false);
}
