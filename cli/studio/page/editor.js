// The program's text: a plain text field, so that undo, input methods and screen readers work as they do elsewhere.

import { drawBackdrop, LINE_HEIGHT } from "./backdrop.js";
import { changeBetween, moved } from "./change.js";
import { byId } from "./dom.js";
import { state, update, watch } from "./state.js";

/** @import { Place } from "./types.js" */

const field = byId("program", HTMLTextAreaElement);

export function startEditor() {
  field.value = state.text;
  field.setSelectionRange(0, 0);
  field.oninput = () => update({ text: field.value });
  field.onkeyup = field.onclick = followCaret;
  const draw = () => drawBackdrop(field);
  field.onscroll = draw;
  new ResizeObserver(draw).observe(field);
  watch(["text", "check", "remarks", "spotlight"], draw);
  watch(["model"], () => document.activeElement === field && followCaret());
}

/** Shows the query that the caret is in. */
function followCaret() {
  const [change, caret] = [changeBetween(state.model.text, state.text), field.selectionStart];
  const query = state.model.queries.findIndex(({ place }) => {
    const [from, to] = place ? moved(place, change) : [0, -1];
    return from <= caret && caret <= to;
  });
  if (query >= 0 && query !== state.query) update({ query, step: null });
}

/**
 * Changes the text as typing would, so that the change can be undone.
 * @param {string} text
 */
export function replaceText(text) {
  const { start, oldEnd, newEnd } = changeBetween(field.value, text);
  if (start === oldEnd && start === newEnd) return;
  withFocus(() => {
    field.setSelectionRange(start, oldEnd);
    // It is deprecated, but nothing else adds to a text field's history.
    document.execCommand(start === newEnd ? "delete" : "insertText", false, text.slice(start, newEnd));
  });
}

/** @param {"undo" | "redo"} direction */
export const stepThroughHistory = (direction) => withFocus(() => document.execCommand(direction));

/** @param {() => unknown} work */
function withFocus(work) {
  const focused = document.activeElement;
  field.focus({ preventScroll: true });
  work();
  if (focused instanceof HTMLElement && focused !== document.body) focused.focus({ preventScroll: true });
}

/**
 * Scrolls to a place in `text`, which is the program as it is or was, and marks it.
 * @param {string} text
 * @param {Place} place
 */
export function showPlace(text, place, { takesFocus = false } = {}) {
  const [from, to] = moved(place, changeBetween(text, state.text));
  const top = (state.text.slice(0, from).split("\n").length - 1) * LINE_HEIGHT;
  if (top < field.scrollTop || top > field.scrollTop + field.clientHeight - 2 * LINE_HEIGHT) {
    field.scrollTop = top - field.clientHeight / 3;
  }
  update({ spotlight: { text, place } });
  drawBackdrop(field);
  const left = document.querySelector(".spotlight")?.getBoundingClientRect().left;
  const sheet = field.getBoundingClientRect();
  if (left !== undefined && (left < sheet.left || left > sheet.right - 40)) {
    field.scrollLeft += left - sheet.left - sheet.width / 3;
  }
  if (!takesFocus) return;
  update({ spotlight: null });
  field.setSelectionRange(from, to);
  field.focus();
  followCaret();
}
