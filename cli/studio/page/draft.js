// Keeps what the user has written in the browser, at each keystroke, so that no reload loses it.

import { ask } from "./api.js";
import { replaceText } from "./editor.js";
import { guarded, tell } from "./notices.js";
import { state, update, watch } from "./state.js";

/** @typedef {Pick<typeof state, "text" | "saved" | "typed" | "until">} Draft */

export function restoreDraft() {
  const { file, until } = state.opening;
  const [key, onDisk] = [`draft ${file?.path ?? ""}`, file?.text ?? ""];
  // Each tab has a draft of its own, and a new tab starts from the latest of any.
  /** @type {Draft | null} */
  const draft = JSON.parse(sessionStorage.getItem(key) ?? localStorage.getItem(key) ?? "null");
  const edits = draft && draft.text !== draft.saved && draft.text !== onDisk ? draft : { text: onDisk, saved: onDisk };
  update({ text: edits.text, saved: edits.saved, typed: draft?.typed ?? "", until: until ?? draft?.until ?? "" });
  if (file && edits.text !== onDisk) {
    const news = edits.saved === onDisk ? "" : " The file has changed since you made them.";
    const revert = () => (update({ saved: onDisk }), replaceText(onDisk));
    tell(`These are your unsaved edits of \`${file.name}\`.${news}`, { action: ["Use the file", revert] });
  }

  addEventListener("focus", guarded(followFiles));

  let [isKept, storages] = [true, [sessionStorage]];
  watch(["text", "saved", "typed", "until"], () => {
    const json = JSON.stringify({ text: state.text, saved: state.saved, typed: state.typed, until: state.until });
    try {
      storages.forEach((storage) => storage.setItem(key, json));
      isKept = true;
    } catch {
      if (isKept) tell("This is more than the browser will keep. Save before you reload.", { isFailure: true });
      storages.forEach((storage) => storage.removeItem(key));
      isKept = false;
    }
  });
  // Only an edit takes the place of what another tab has left.
  storages = [sessionStorage, localStorage];
  addEventListener("beforeunload", (event) => {
    if (!isKept && (state.text !== state.saved || state.typed)) event.preventDefault();
  });
}

/** Takes up what other programs have written while the user was away. Unsaved edits are left alone. */
async function followFiles() {
  const { saved, files } = state;
  /** @type {import("./types.js").Opening} */
  const { file, samples } = await ask("GET", "opening");
  // A file that has gone reads as empty. Behind a dialog, the editor cannot be changed.
  if (file?.text && state.text === saved && state.saved === saved && !document.querySelector("dialog[open]")) {
    update({ saved: file.text });
    replaceText(file.text);
  }
  if (state.files === files && JSON.stringify(samples) !== JSON.stringify(files)) update({ files: samples });
}
