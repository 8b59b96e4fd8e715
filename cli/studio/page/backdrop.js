// The colours, underlines and line numbers behind the editor. Only the lines in view are drawn.

import { changeBetween, moved } from "./change.js";
import { byId, h } from "./dom.js";
import { state } from "./state.js";

/** @import { Place } from "./types.js" */
/** @typedef {[Place, string]} Mark A stretch of text, and its class. */

/** As in editor.css. */
export const LINE_HEIGHT = 20;

/**
 * The marks that touch a stretch of the text. Those made for an older text move with the edit, until new ones come.
 * @param {number} from
 * @param {number} to
 */
function marksIn(from, to) {
  const { check, remarks, spotlight } = state;
  const underlines = remarks.list.flatMap(({ place, isError }) => {
    // What is missing has no length, so the character before it is underlined.
    /** @type {Mark[]} */
    const marks = place ? [[[Math.min(place[0], place[1] - 1), place[1]], isError ? "error" : "warning"]] : [];
    return marks;
  });
  /** @type {[string, Mark[]][]} */
  const layers = [[remarks.text, underlines]];
  if (check) layers.push([check.text, check.description.colours]);
  if (spotlight) layers.push([spotlight.text, [[spotlight.place, "spotlight"]]]);
  return layers.flatMap(([text, marks]) => {
    const change = changeBetween(text, state.text);
    const now = marks.map(([place, kind]) => /** @type {Mark} */ ([moved(place, change), kind]));
    return now.filter(([place]) => place[0] < to && place[1] > from);
  });
}

/**
 * @param {string} line
 * @param {number} offset Where it starts in the text.
 * @param {Mark[]} marks
 */
function drawLine(line, offset, marks) {
  const kinds = Array.from({ length: line.length }, () => "");
  for (const [[from, to], kind] of marks) {
    for (let at = Math.max(from - offset, 0); at < Math.min(to - offset, line.length); at++) kinds[at] += `${kind} `;
  }
  const element = h("div");
  for (let start = 0, end = 1; start < line.length; end++) {
    if (kinds[end] === kinds[start]) continue;
    element.append(h("span", { className: kinds[start].trim() }, line.slice(start, end)));
    start = end;
  }
  return element;
}

/** @param {HTMLTextAreaElement} field */
export function drawBackdrop(field) {
  const [all, first] = [state.text.split("\n"), Math.max(Math.floor(field.scrollTop / LINE_HEIGHT) - 1, 0)];
  const lines = all.slice(first, first + Math.ceil(field.clientHeight / LINE_HEIGHT) + 2);
  let offset = all.slice(0, first).reduce((sum, line) => sum + line.length + 1, 0);
  const marks = marksIn(offset, offset + lines.join("\n").length);
  const drawn = lines.map((line) => drawLine(line, (offset += line.length + 1) - line.length - 1, marks));
  const numbers = drawn.map((line, at) => {
    const faults = ["error", "warning"].filter((kind) => line.querySelector(`.${kind}`));
    return h("div", { className: faults.join(" ") }, String(first + at + 1));
  });
  const [backdrop, gutter, top] = [byId("backdrop"), byId("line-numbers"), first * LINE_HEIGHT - field.scrollTop];
  backdrop.replaceChildren(...drawn);
  gutter.replaceChildren(...numbers);
  backdrop.style.translate = `${-field.scrollLeft}px ${top}px`;
  gutter.style.translate = `0 ${top}px`;
}
