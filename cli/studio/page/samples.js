// The events that the program is tried on: files, typed events, and where the clock stops.

import { ask, trial } from "./api.js";
import { byId, fill, h, prose } from "./dom.js";
import { replaceText } from "./editor.js";
import { guarded, tell } from "./notices.js";
import { state, update, watch } from "./state.js";

/** @import { SampleFile } from "./types.js" */

export function startSamples() {
  const [typed, until] = [byId("typed", HTMLTextAreaElement), byId("until", HTMLInputElement)];
  typed.oninput = () => update({ typed: typed.value });
  until.oninput = () => update({ until: until.value });
  watch(["typed"], () => typed.value !== state.typed && (typed.value = state.typed));
  until.value = state.until;

  const [chooser, declare] = [byId("chooser", HTMLInputElement), byId("declare", HTMLButtonElement)];
  byId("open").onclick = () => chooser.click();
  chooser.onchange = () => openFiles([...(chooser.files ?? [])]).then(() => (chooser.value = ""));
  acceptDrops();
  declare.onclick = guarded(declareStreams);
  watch(["events", "check"], () => (declare.disabled = !state.events || Boolean(state.check?.hasErrors)));
  watch(["files", "events"], () => fill(byId("files"), ...state.files.map(listed)));
}

async function declareStreams() {
  for await (const { declarations, failed, stopped } of trial(state.text, "declare")) {
    if (declarations === undefined) throw new Error(failed ?? stopped);
    if (declarations) replaceText(declarations + state.text);
    else tell("Every stream of the sample is declared already.");
  }
}

function acceptDrops() {
  /** @type {(event: DragEvent, isOver: boolean) => void} */
  const follow = (event, isOver) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("is-dropping", isOver);
  };
  addEventListener("dragover", (event) => follow(event, true));
  addEventListener("dragleave", (event) => follow(event, false));
  addEventListener("drop", (event) => (follow(event, false), openFiles([...(event.dataTransfer?.files ?? [])])));
}

/** The files that are opened together become the sample. The others stay in the list, to be ticked again. */
const openFiles = guarded(async (/** @type {File[]} */ opened) => {
  let { files } = state;
  for (const file of opened) files = await ask("PUT", `samples/${encodeURIComponent(file.name)}`, file);
  // A copy comes after a file of the command line that has its name.
  const used = opened.map(({ name }) => files.findLastIndex((file) => file.name === name));
  if (opened.length) await choose(files.map((file, at) => ({ ...file, isUsed: used.includes(at) })));
});

const choose = guarded(async (/** @type {SampleFile[]} */ files) => {
  update({ files: await ask("PUT", "samples", files) });
});

/**
 * @param {SampleFile} file
 * @param {number} at
 */
function listed(file, at) {
  const tick = h("input", { type: "checkbox", checked: file.isUsed });
  const stream = h("input", { value: file.stream ?? "", size: 12, placeholder: "stream" });
  stream.setAttribute("list", "stream-names");
  stream.ariaLabel = `Stream of ${file.name}`;
  tick.onchange = stream.onchange = () => {
    choose(state.files.with(at, { ...file, isUsed: tick.checked, stream: stream.value.trim() || null }));
  };
  const notes = state.events?.sample.sources.find(({ name }) => name === file.name)?.notes.join("; ");
  return h(
    "li",
    {},
    h("label", { className: "beside" }, tick, h("code", {}, file.name)),
    stream,
    notes && h("p", { className: "quiet" }, prose(notes)),
  );
}
