// The dialog that judges another window of a trace, with the steps, ranges and times that the trace has.
import { byId, element } from "../dom.js";
import { api, Refusal, unlessGone } from "./api.js";

/** @param {string} id */
const field = (id) => byId(id, HTMLInputElement);

/** A trace that could not be analysed has no report to choose from. @param {Choices | null} choices */
function offer(choices) {
  const { steps, tables, trace } = choices ?? {};
  const ranges = tables?.ranges.filter(({ name }) => !/^\([\d,]+ others\)$/.test(name));
  const options = (ranges ?? []).map(({ name, count }) =>
    element("option", { value: name }, count > 1 ? `${count} times` : "once"),
  );
  byId("ranges", HTMLElement).replaceChildren(...options);
  byId("by-range", HTMLElement).hidden = ranges?.length === 0;
  byId("by-steps", HTMLElement).hidden = !steps;
  if (steps) {
    Object.assign(field("first-step"), { value: steps.warm_up, max: steps.total - 1 });
    Object.assign(field("last-step"), { value: steps.total - 1, max: steps.total - 1 });
    byId("steps-known", HTMLElement).textContent =
      `It has steps 0 to ${steps.total - 1}, steady from ${steps.warm_up}.`;
  }
  const length = trace ? ` It lasts ${Number((trace.duration_ns / 1e9).toPrecision(3))} s.` : "";
  byId("times-known", HTMLElement).textContent = `From the capture's start, such as 1.5s or 200ms.${length}`;
}

/** @param {HTMLFormElement} form */
function query(form) {
  /** @type {Record<string, Record<string, string>>} */
  const kinds = {
    whole: { whole: "true" },
    steps: { steps: `${field("first-step").value}..${field("last-step").valueAsNumber + 1 || ""}` },
    range: { nvtx: field("range").value },
    times: { from: field("from").value, to: field("to").value },
  };
  return new URLSearchParams(kinds[`${new FormData(form).get("kind")}`]);
}

/** @param {Trace} trace @param {import("./uploads.js").Uploads} uploads */
export async function chooseWindow(trace, uploads) {
  const [dialog, form] = [byId("windows", HTMLDialogElement), byId("windows-form", HTMLFormElement)];
  const problem = byId("windows-problem", HTMLElement);
  form.reset();
  problem.textContent = "";
  byId("windows-title", HTMLElement).textContent = `Another window of ${trace.name}`;
  // A window may have been read only in part.
  const whole = trace.original ?? (trace.status === "done" ? trace.id : null);
  offer(whole ? await api(`traces/${whole}/report.json`) : null);
  // Filling in a field chooses its kind.
  form.oninput = ({ target }) =>
    target instanceof Element && target.closest(".choice")?.querySelector("input")?.click();
  byId("windows-cancel", HTMLElement).onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      const chosen = query(form);
      if (chosen.size && ![...chosen.values()].some(Boolean)) throw new Refusal(0, "fill in the window that you chose");
      if (chosen.has("steps") && field("first-step").valueAsNumber > field("last-step").valueAsNumber) {
        throw new Refusal(0, "the first step must not come after the last; swap the two");
      }
      const queued = await api(`traces/${trace.id}/windows?${chosen}`, "POST");
      problem.replaceChildren(element("span", { className: "faint" }, "Analysing. You may close this; it goes on."));
      const settled = await uploads.follow(queued.title, async () => queued);
      // A window that the trace does not have leaves no row.
      if (settled?.failure === "unreadable" && !settled.windows) {
        await unlessGone(api(`traces/${settled.id}`, "DELETE"));
        uploads.onChange();
        if (dialog.open) document.querySelector(`#uploads [data-id="${settled.id}"]`)?.remove();
        throw new Refusal(0, `${settled.error}`);
      }
      if (!dialog.open || !problem.firstElementChild) return;
      dialog.close();
      byId("uploads", HTMLElement).scrollIntoView({ block: "nearest" });
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      problem.textContent = error.message;
    }
  };
  dialog.showModal();
}
