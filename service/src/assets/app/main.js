// Connects the upload page's controls.
import { byId, element } from "../dom.js";
import { api, attempt } from "./api.js";
import { List } from "./list.js";
import { showTicked, swap, untickAll } from "./ticked.js";
import { Uploads } from "./uploads.js";
import { chooseWindow } from "./windows.js";

const list = new List((trace) => attempt(() => chooseWindow(trace, uploads)));
/** @type {Uploads} */
const uploads = new Uploads(() => list.showNewest());
const [files, samples] = [byId("files", HTMLInputElement), byId("samples", HTMLSelectElement)];

files.onchange = () => {
  for (const file of files.files ?? []) uploads.add(file);
  files.value = "";
};
for (const kind of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    byId("drop", HTMLElement).classList.toggle("over", kind === "dragover");
    if (kind === "drop") for (const file of event.dataTransfer?.files ?? []) uploads.add(file);
  });
}
byId("try", HTMLElement).onclick = () => uploads.follow(samples.value, () => api(`samples/${samples.value}`, "POST"));
byId("swap", HTMLElement).onclick = swap;
byId("untick", HTMLElement).onclick = () => {
  untickAll();
  list.refresh();
};
byId("sign-out", HTMLElement).onclick = () =>
  attempt(async () => {
    await api("session", "DELETE");
    untickAll();
    location.reload();
  });

showTicked();
attempt(async () => {
  /** @type {[Terms, { name: string, description: string }[]]} */
  const [terms, bundled] = await Promise.all([api("terms"), api("samples")]);
  const reports = terms.takes_nsys_reports
    ? ["It also takes ", element("code", {}, ".nsys-rep"), " files."]
    : ["Export a report first: ", element("code", {}, terms.export_command)];
  byId("terms", HTMLElement).replaceChildren(`Plain, gzip or zstd, up to ${terms.max_upload_text}. `, ...reports);
  byId("sign-out", HTMLElement).hidden = !terms.needs_token;
  samples.append(...bundled.map((sample) => element("option", { value: sample.name }, sample.description)));
  await list.open();
});
