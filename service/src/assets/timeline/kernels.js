// The kernels that take most of the stretch in view.
import { element } from "../dom.js";
import { duration, lengthOf, meet } from "./times.js";

const RANKED = 5;

/** @param {Bar[]} bars @param {Span} view @param {(name: string) => void} find */
export function rankKernels(bars, view, find) {
  /** @type {Map<string, {count: number, ns: number}>} */
  const totals = new Map();
  for (const bar of bars.filter((each) => each.kind.name === "kernel" && meet(each, view))) {
    const { count, ns } = totals.get(bar.name) ?? { count: 0, ns: 0 };
    const inView = Math.min(bar.to_ns, view.to_ns) - Math.max(bar.from_ns, view.from_ns);
    totals.set(bar.name, { count: count + 1, ns: ns + inView });
  }
  const largest = [...totals].sort(([, a], [, b]) => b.ns - a.ns).slice(0, RANKED);
  const items = largest.map(([name, { count, ns }]) => {
    const figures = ` · ${duration(ns)} in ${count} ${count > 1 ? "launches" : "launch"}, ${((100 * ns) / lengthOf(view)).toFixed(1)}% of the view`;
    const button = element("button", { className: "link", onclick: () => find(name) }, name);
    return element("li", {}, button, element("span", { className: "faint" }, figures));
  });
  return items.length ? [element("h3", {}, "The largest kernels in view"), element("ol", {}, ...items)] : [];
}
