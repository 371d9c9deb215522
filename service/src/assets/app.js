// The upload page. Text from the server only ever becomes text nodes.
const PAGE_SIZE = 20;
const POLL_MS = 400;
const $ = (id) => document.getElementById(id);
const view = { offset: 0, chosen: [], shown: "", request: 0, timer: null };

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function api(path, options) {
  const answer = await fetch(`/api/${path}`, options);
  if (answer.status === 401) location.reload();
  const body = answer.status === 204 ? null : await answer.json();
  if (!answer.ok) throw new Error(body.error);
  return body;
}

/** Runs an action, and shows its error if it has one. */
async function attempt(action) {
  try {
    await action();
    $("problem").hidden = true;
  } catch (error) {
    Object.assign($("problem"), { hidden: false, textContent: error.message });
  }
}

const isSettled = (trace) => trace.status === "done" || trace.status === "failed";
const reportOf = (trace, kind) => `/api/traces/${trace.id}/report.${kind}`;
const badge = (status) => element("span", { className: `badge ${status}` }, status);

function result(trace) {
  if (trace.status === "done") return [badge(trace.verdict_status), " ", trace.verdict];
  if (trace.status === "failed") return [element("span", { className: "cause" }, `Not analysed: ${trace.error}`)];
  if (trace.status === "queued") return ["waiting for its turn"];
  return ["analysing", element("progress", trace.progress ? { value: trace.progress } : {})];
}

function choose(trace, isChosen) {
  view.chosen = view.chosen.filter((other) => other.id !== trace.id).concat(isChosen ? [trace] : []);
  view.chosen.sort((a, b) => a.uploaded_at.localeCompare(b.uploaded_at));
  const isPair = view.chosen.length === 2;
  $("compare").disabled = !isPair;
  $("job").disabled = view.chosen.length < 2;
  $("chosen").textContent = isPair ? view.chosen.map((each) => each.name).join(" → ") : "Tick two to compare them, or all ranks of a job.";
}

function row(trace) {
  const isDone = trace.status === "done";
  const tick = element("input", { type: "checkbox", disabled: !isDone, ariaLabel: `Compare ${trace.name}` });
  tick.checked = view.chosen.some((other) => other.id === trace.id);
  tick.onchange = () => choose(trace, tick.checked);
  const remove = element("button", { ariaLabel: `Delete ${trace.name}` }, "Delete");
  remove.onclick = () =>
    confirm(`Delete ${trace.name} and its reports?`) &&
    attempt(async () => {
      await api(`traces/${trace.id}`, { method: "DELETE" });
      choose(trace, false);
      $("uploads").querySelectorAll(`[data-id="${trace.id}"]`).forEach((item) => item.remove());
      await list();
    });
  const name = [isDone ? element("a", { href: reportOf(trace, "html") }, trace.name) : trace.name];
  if (trace.nvtx) name.push(element("span", { className: "faint" }, ` (${trace.nvtx})`));
  const files = isDone ? ["png", "json"].flatMap((kind) => [element("a", { href: reportOf(trace, kind) }, kind), " "]) : [];
  const when = new Date(trace.uploaded_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const cells = [[tick], name, result(trace), [when], [...files, remove]];
  return element("tr", {}, ...cells.map((content) => element("td", {}, ...content)));
}

async function list() {
  const request = ++view.request;
  const page = await api(`traces?${new URLSearchParams({ offset: view.offset, limit: PAGE_SIZE, q: $("search").value })}`);
  if (request !== view.request) return;
  if (!page.traces.length && view.offset) return turnTo(view.offset - PAGE_SIZE);
  const last = page.offset + page.traces.length;
  // Redrawing an unchanged list would take the keyboard's focus away.
  if (JSON.stringify(page) !== view.shown) $("traces").replaceChildren(...page.traces.map(row));
  view.shown = JSON.stringify(page);
  $("count").textContent = page.total ? `${page.offset + 1} to ${last} of ${page.total}` : "No traces.";
  $("newer").disabled = !page.offset;
  $("older").disabled = last >= page.total;
  clearTimeout(view.timer);
  if (!page.traces.every(isSettled)) view.timer = setTimeout(() => attempt(list), POLL_MS);
}

function turnTo(offset) {
  view.offset = Math.max(0, offset);
  return attempt(list);
}

/** fetch cannot report an upload's progress. */
function send(file, onProgress) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    request.open("POST", `/api/traces?${new URLSearchParams({ name: file.name, nvtx: $("nvtx").value.trim() })}`);
    request.upload.onprogress = (event) => onProgress(event.loaded / (event.total || 1));
    request.onerror = () => reject(new Error("the connection broke, or the server refused a file of this size"));
    request.onload = () => {
      if (request.status === 202) resolve(request.response);
      else if (request.status !== 503) reject(new Error(request.response?.error ?? request.statusText));
      else setTimeout(() => resolve(send(file, onProgress)), 1000 * (request.getResponseHeader("Retry-After") ?? 2));
    };
    request.send(file);
  });
}

/** One line that follows a trace from its upload to its report. */
async function follow(name, submit) {
  const state = element("span");
  const item = element("li", {}, element("b", {}, name), ": ", state);
  $("uploads").append(item);
  try {
    let trace = await submit((share) => state.replaceChildren("uploading", element("progress", { value: share })));
    item.dataset.id = trace.id;
    await turnTo(0);
    while (!isSettled(trace)) {
      state.replaceChildren(...result(trace));
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      trace = await api(`traces/${trace.id}`);
    }
    state.replaceChildren(...result(trace));
    if (trace.status === "done") state.append(" ", element("a", { href: reportOf(trace, "html") }, "Open the report"));
  } catch (error) {
    state.replaceChildren(element("span", { className: "cause" }, error.message));
  }
}

const upload = (files) => [...files].forEach((file) => follow(file.name, (onProgress) => send(file, onProgress)));

$("files").onchange = () => {
  upload($("files").files);
  $("files").value = "";
};
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    $("drop").classList.toggle("over", kind === "dragover");
    if (kind === "drop") upload(event.dataTransfer.files);
  });
}
$("try").onclick = () => follow($("samples").value, () => api(`samples/${$("samples").value}`, { method: "POST" }));
$("search").oninput = () => turnTo(0);
$("newer").onclick = () => turnTo(view.offset - PAGE_SIZE);
$("older").onclick = () => turnTo(view.offset + PAGE_SIZE);
$("job").onclick = () => location.assign(`/api/job.html?ids=${view.chosen.map((each) => each.id).join(",")}`);
$("compare").onclick = () => location.assign(`/api/diff.html?before=${view.chosen[0].id}&after=${view.chosen[1].id}`);

choose({}, false);
attempt(async () => {
  const samples = await api("samples");
  $("samples").append(...samples.map((sample) => element("option", { value: sample.name }, sample.description)));
  await list();
});
