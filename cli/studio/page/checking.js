// Has the compiler look at the program as it is typed, and lists what it finds.

import { ask } from "./api.js";
import { byId, fill, h, prose } from "./dom.js";
import { showPlace } from "./editor.js";
import { latestOnly } from "./notices.js";
import { state, update, watch } from "./state.js";

/** @import { Description, Remark } from "./types.js" */

const PAUSE = 60;

/** A compilation cannot be called off, so each waits for the one before, or those of a large program would pile up. */
let queue = Promise.resolve();

/** Brings `state.check` up to date, unless the text changes meanwhile. */
export const check = () => (queue = queue.then(checkNow, checkNow));

async function checkNow() {
  const { text, model } = state;
  if (state.check?.text === text) return;
  /** @type {{remarks: Remark[], description: Description}} */
  const { remarks, description } = await ask("POST", "check", text);
  if (text !== state.text) return;
  const hasErrors = remarks.some((remark) => remark.isError);
  const isMidEdit = hasErrors && description.queries.length < model.queries.length;
  update({
    check: { text, description, remarks, hasErrors },
    remarks: { text, list: remarks },
    ...(!isMidEdit && {
      model: { ...description, text },
      query: Math.max(Math.min(state.query, description.queries.length - 1), 0),
    }),
  });
}

export function startChecking() {
  const checkSoon = latestOnly(check);
  watch(["text"], () => checkSoon(PAUSE));
  watch(["remarks"], () => fill(byId("remarks"), ...state.remarks.list.map(listed)));
}

/** @param {Remark} remark */
function listed({ place, isError, message, notes }) {
  const { text } = state.remarks;
  const line = place ? `, line ${text.slice(0, place[0]).split("\n").length}` : "";
  const button = h(
    "button",
    { className: "plain", onclick: () => place && showPlace(text, place, { takesFocus: true }) },
    h("b", { className: isError ? "failed" : "stopped" }, `${isError ? "Error" : "Warning"}${line}: `),
    prose(message),
    ...notes.map((note) => h("span", { className: "quiet" }, prose(note))),
  );
  return h("li", {}, button);
}
