// How a trace is named and described on the page.
import { element } from "../dom.js";

/** @param {Trace} trace */
export const isSettled = (trace) => trace.status === "done" || trace.status === "failed";

/** @param {Trace} trace */
export const reportOf = (trace, kind = "html") => `/api/traces/${trace.id}/report.${kind}`;

/** As the server searches it. @param {string} time */
export const dateOf = (time) => `${time.slice(0, 19).replace("T", " ")} UTC`;

/** With what stands in backticks as code. @param {string} text */
const marked = (text) => text.split("`").map((part, at) => (at % 2 ? element("code", {}, part) : part));

/** A refusal. @param {string} text */
export const cause = (text) => element("span", { className: "cause" }, ...marked(text));

/** @param {Trace} trace @returns {(Node | string)[]} */
export function result(trace) {
  const status = trace.verdict_status ?? "";
  const badge = element("span", { className: `badge ${status}` }, status.replace("-", " "));
  if (trace.status === "done") return [badge, " ", ...marked(trace.verdict ?? "")];
  if (trace.status === "failed") return [cause(`Not analysed: ${trace.error}`)];
  if (trace.status === "queued") return ["waiting for its turn"];
  return ["analysing", progress(trace.progress)];
}

/** @param {number | undefined} value */
export const progress = (value) => element("progress", { ariaLabel: "Progress", ...(value ? { value } : {}) });
