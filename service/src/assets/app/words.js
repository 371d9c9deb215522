// How a trace is named and described on the page.
import { element } from "../dom.js";

/** @param {Trace} trace */
export const isSettled = (trace) => trace.status === "done" || trace.status === "failed";

/** @param {Trace} trace */
export const reportOf = (trace, kind = "html") => `/api/traces/${trace.id}/report.${kind}`;

/** @param {string} time */
export const dateOf = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

/** Its name, and its window if one was chosen. @param {Trace} trace */
export function titleOf({ name, nvtx, steps, from, to, whole }) {
  const times = (from || to) && `${from ?? "start"} to ${to ?? "end"}`;
  const chosen = (nvtx && `range ${nvtx}`) || (steps && `steps ${steps}`) || times || (whole && "whole");
  return chosen ? `${name} (${chosen})` : name;
}

/** A refusal, with what stands in backticks as code. @param {string} text */
export const cause = (text) =>
  element(
    "span",
    { className: "cause" },
    ...text.split("`").map((part, at) => (at % 2 ? element("code", {}, part) : part)),
  );

/** @param {Trace} trace @returns {(Node | string)[]} */
export function result(trace) {
  const status = trace.verdict_status ?? "";
  const badge = element("span", { className: `badge ${status}` }, status.replace("-", " "));
  if (trace.status === "done") return [badge, " ", trace.verdict ?? ""];
  if (trace.status === "failed") return [cause(`Not analysed: ${trace.error}`)];
  if (trace.status === "queued") return ["waiting for its turn"];
  return ["analysing", progress(trace.progress)];
}

/** @param {number | undefined} value */
export const progress = (value) => element("progress", { ariaLabel: "Progress", ...(value ? { value } : {}) });
