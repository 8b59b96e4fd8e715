// Saves the program, and a run as a test. With no file to save to, the browser downloads them.

import { ask, Refusal, trial } from "./api.js";
import { byId, h } from "./dom.js";
import { askForName, guarded, tell } from "./notices.js";
import { isRunCurrent } from "./running.js";
import { currentQuery, state, update, watch } from "./state.js";

export function startSaving() {
  const [{ file }, testButton] = [state.opening, byId("save-test", HTMLButtonElement)];
  const save = guarded(() => saveProgram());
  byId("save").onclick = save;
  testButton.onclick = guarded(saveTest);
  addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "s") return;
    event.preventDefault();
    save();
  });
  Object.assign(byId("file-name"), { textContent: file?.name ?? "", title: file?.path ?? "" });
  document.title = file ? `${file.name} – epl studio` : "epl studio";
  watch(["text", "saved"], () => (byId("file-state").textContent = file && state.text !== state.saved ? "edited" : ""));
  watch(["text", "run", "isRunning"], () => {
    testButton.disabled = !isRunCurrent() || !state.run?.lanes.length || Boolean(state.run.stopped ?? state.run.failed);
  });
}

/**
 * @param {string} name
 * @param {string} text
 */
function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** Gives whether the file now holds the program. */
async function saveProgram(overwrites = false) {
  const { text, saved, opening } = state;
  if (!opening.file) return download("rules.epl", text), false;
  try {
    await ask("PUT", "program", { text, expected: overwrites ? null : saved });
  } catch (error) {
    if (!(error instanceof Refusal && error.status === 409)) throw error;
    tell(`${error.message}, so it was not saved.`, { isFailure: true, action: ["Overwrite", () => saveProgram(true)] });
    return false;
  }
  update({ saved: text });
  return true;
}

async function saveTest() {
  const file = state.opening.file?.name ?? null;
  const where = file ? `It is put beside \`${file}\`, which is saved too.` : "It holds the program too.";
  const text = `\`epl test\` will require these matches from these events. ${where}`;
  const name = await askForName({ title: "Save as a test", text, name: currentQuery()?.name ?? "", verb: "Save" });
  if (!name || (file && !(await saveProgram()))) return;
  const rows = state.run?.lanes.reduce((sum, { ends }) => sum + ends.length, 0);
  for await (const { test, failed, stopped } of trial(state.text, { record: { name, file, rows } })) {
    if (test === undefined) throw new Error(`The test was not saved: ${failed ?? stopped ?? "the program has errors"}`);
    if (!file) return download(`${name}.epltest`, test);
    const { path } = await ask("PUT", `tests/${encodeURIComponent(name)}`, test);
    tell(`Saved \`${path}\`.`);
  }
}
