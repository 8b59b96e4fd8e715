// Edits the chosen step of a pattern. The compiler makes each edit, and gives back the program's new text.

import { ask } from "./api.js";
import { check } from "./checking.js";
import { replaceText } from "./editor.js";
import { guarded, tell } from "./notices.js";
import { currentQuery, state, update } from "./state.js";

/** @import { Drawing, Edit, Edited } from "./types.js" */

/** @param {number[] | null} path */
export function stepAt(path) {
  /** @type {Drawing | undefined} */
  const root = currentQuery()?.drawing;
  return path?.reduce((step, at) => step?.operands[at], root);
}

/** Each edit waits for the one before it, since it applies to that one's text. */
let queue = Promise.resolve();

/** @param {Edit | (() => Edit | null)} wanted A function is called when the edit's turn has come. */
export function editStep(wanted) {
  return (queue = queue.then(guarded(() => apply(wanted))));
}

/** @param {Edit | (() => Edit | null)} wanted */
async function apply(wanted) {
  await check();
  const [{ text, query, step: path }, edit] = [state, typeof wanted === "function" ? wanted() : wanted];
  if (!edit || !path) return;
  if (state.model.text !== text) throw new Error("A statement does not parse. Mend that in the text first.");
  /** @type {Edited} */
  const edited = await ask("POST", "edit", { text, query, path, edit });
  if (text !== state.text) return;
  replaceText(edited.text);
  // The user may have gone on to another step meanwhile.
  const step = state.step === path ? edited.path : state.step;
  await check();
  update({ step });
  const dropped = edited.dropped.map((clause) => `\`${clause}\``).join(", ");
  if (dropped) tell(`Removed with it: ${dropped}. Ctrl+Z takes that back.`);
}

/**
 * @param {Drawing | undefined} step
 * @returns {string | undefined}
 */
const firstStream = (step) => (step?.shape === "event" ? step.caption : step?.operands.map(firstStream).find(Boolean));

/**
 * The new step reads the stream of its neighbour, until that is changed.
 * @param {string | null} operator
 * @param {boolean} isBefore
 */
export function addStep(operator, isBefore) {
  const stream = () => firstStream(stepAt(state.step)) || state.events?.lanes[0]?.name || "events";
  editStep(() => ({ add: { stream: stream(), operator, isBefore } }));
}

/**
 * The position `by` places from that of the chosen step, if its box has one.
 * @param {number} by
 */
export function positionBeside(by) {
  const [path, position] = [state.step ?? [], (state.step?.at(-1) ?? NaN) + by];
  return path.length && stepAt(path.with(-1, position)) ? position : null;
}

/** @param {number} by */
export function moveStep(by) {
  editStep(() => {
    const move = positionBeside(by);
    return move === null ? null : { move };
  });
}
