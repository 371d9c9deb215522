// The words under the canvas: the legend, and what is known of the selected bar.
import { element } from "../dom.js";
import { duration, instant, lengthOf } from "./times.js";

/** @param {Kind} kind */
export function legendEntry(kind) {
  const swatch = element("i", {});
  swatch.style.background = kind.colour;
  return element("span", {}, swatch, kind.name);
}

/** @param {Example} example */
export const findingLink = (example) =>
  element("a", { href: `#finding-${example.finding}` }, `finding ${example.finding}: ${example.title}`);

/** @param {Bar} bar @param {Lane[]} lanes @param {(bar: Bar) => void} goTo */
export function describe(bar, lanes, goTo) {
  const { awaited, kind } = bar;
  const length = duration(lengthOf(bar)) + (kind.isOpen ? ", until the capture ended" : "");
  const label = lanes[bar.lane].label.replace(/^(ranges|functions) of /, "");
  const facts = `${kind.name} on ${label} · from ${instant(bar.from_ns, 1000)} for ${length}`;
  /** @type {(Node | string)[][]} */
  const lines = [[element("code", {}, bar.name)], [facts], ...(bar.note ? [[bar.note]] : [])];
  if (awaited) {
    const button = element("button", { className: "link", onclick: () => goTo(awaited) }, awaited.name);
    lines.push(["waited for ", button, ` on ${lanes[awaited.lane].label}`]);
  }
  const blamed = bar.examples.map((example) => ["at fault in ", findingLink(example)]);
  return [...lines, ...blamed].map((line) => element("p", {}, ...line));
}
