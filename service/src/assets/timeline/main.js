// Connects the timeline's controls to the viewer.
import { byId } from "../dom.js";
import { listen } from "./gestures.js";
import { StepChart } from "./steps.js";
import { duration, lengthOf } from "./times.js";
import { Viewer } from "./viewer.js";

/** @param {Viewer} viewer */
function connectCanvas(viewer) {
  const { canvas } = viewer;
  listen(canvas, {
    pan: (pixels) => viewer.pan(pixels),
    zoom: (factor, x) => viewer.zoom(factor, x),
    tap: (x, y) => viewer.select(viewer.barAt(x, y)),
  });
  const zoomToSelection = () => viewer.selected && viewer.show(viewer.selected, 0.2);
  canvas.ondblclick = zoomToSelection;
  canvas.onmousemove = (event) => {
    const bar = event.buttons ? null : viewer.barAt(event.offsetX, event.offsetY);
    canvas.title = bar ? `${bar.name}: ${duration(lengthOf(bar))}` : "";
  };
  /** @type {Record<string, () => unknown>} */
  const keys = {
    "+": () => viewer.zoom(0.5),
    "=": () => viewer.zoom(0.5),
    "-": () => viewer.zoom(2),
    w: () => viewer.zoom(0.5),
    s: () => viewer.zoom(2),
    a: () => viewer.pan(-canvas.clientWidth / 5),
    d: () => viewer.pan(canvas.clientWidth / 5),
    ArrowLeft: () => (viewer.selected ? viewer.move(-1, 0) : keys.a()),
    ArrowRight: () => (viewer.selected ? viewer.move(1, 0) : keys.d()),
    ArrowUp: () => viewer.move(0, -1),
    ArrowDown: () => viewer.move(0, 1),
    Enter: zoomToSelection,
    Escape: () => viewer.select(null),
    "/": () => byId("timeline-search", HTMLElement).focus(),
  };
  canvas.onkeydown = (event) => {
    if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  };
  new ResizeObserver(() => viewer.redraw()).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").onchange = () => viewer.redraw();
}

/** @param {Viewer} viewer */
function connectControls(viewer) {
  const { explorer } = viewer;
  /** @param {Span | null} span */
  const visit = (span) => viewer.visit(span ?? explorer);
  const buttons = {
    in: () => viewer.zoom(0.5),
    out: () => viewer.zoom(2),
    next: () => viewer.search(1),
    typical: () => visit(explorer.typical),
    slowest: () => visit(explorer.slowest),
    window: () => visit(explorer.window),
    all: () => visit(explorer),
  };
  for (const [name, action] of Object.entries(buttons)) {
    document.getElementById(`timeline-${name}`)?.addEventListener("click", action);
  }
  const search = byId("timeline-search", HTMLInputElement);
  search.oninput = () => viewer.search();
  search.addEventListener("keydown", (event) => event.key === "Enter" && viewer.search(event.shiftKey ? -1 : 1));
  viewer.fix.input.onchange = () => viewer.showFix(viewer.fix.input.checked);
  for (const link of document.querySelectorAll("a.locate")) {
    link.addEventListener("click", () => viewer.find(link.closest("td")?.dataset.bar ?? ""));
  }
  for (const example of explorer.examples) {
    byId(`locate-${example.finding}`, HTMLElement).onclick = () => {
      document.getElementById("rest")?.setAttribute("open", "");
      viewer.visit(example.recorded, example);
      setTimeout(() => viewer.canvas.focus({ preventScroll: true }));
    };
  }
  const { typical } = explorer;
  if (typical) {
    const chart = new StepChart(byId("timeline-steps", HTMLCanvasElement), explorer.steps, visit);
    viewer.onDraw = () => chart.draw(viewer.view, lengthOf(typical));
  }
  const first = explorer.examples.find((example) => example.finding === 1);
  if (first && document.querySelector("#finding-1:is(.warning, .error)")) viewer.visit(first.recorded, first);
  else visit(typical ?? explorer.window);
}

const embedded = document.getElementById("timeline-data");
if (embedded) {
  document.documentElement.classList.add("scripted");
  const viewer = new Viewer(JSON.parse(embedded.textContent), document.getElementById("context")?.dataset.timeline);
  connectCanvas(viewer);
  connectControls(viewer);
}
