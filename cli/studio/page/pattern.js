// The current query's pattern, as ellipses inside boxes.

import { byId, h } from "./dom.js";
import { showPlace, stepThroughHistory } from "./editor.js";
import { currentQuery, state, update, watch } from "./state.js";
import { addStep, editStep, moveStep, stepAt } from "./steps.js";

/** @import { Drawing } from "./types.js" */

const sheet = byId("drawing");

export function startPattern() {
  const choice = byId("query", HTMLSelectElement);
  choice.onchange = () => chooseQuery(choice.selectedIndex);
  watch(["model", "query"], () => {
    const [query, hadFocus] = [currentQuery(), sheet.contains(document.activeElement)];
    choice.replaceChildren(...state.model.queries.map(({ name }) => h("option", {}, name)));
    [choice.selectedIndex, choice.hidden] = [state.query, !query];
    const empty = h("p", { className: "empty" }, "Write a query, and its pattern is drawn here.");
    sheet.replaceChildren(query ? drawStep(query.drawing, []) : empty);
    markChosen(hadFocus);
  });
  watch(["step"], () => markChosen(sheet.contains(document.activeElement)));
  watch(["model", "text"], () => sheet.classList.toggle("stale", state.model.text !== state.text));
  sheet.onpointerdown = ({ target, offsetX, offsetY }) => {
    const isOnScrollbar = offsetX >= sheet.clientWidth || offsetY >= sheet.clientHeight;
    if (target === sheet && !isOnScrollbar) update({ step: null, spotlight: null });
  };
}

/** @param {number} query */
export function chooseQuery(query) {
  const place = state.model.queries[query].place;
  update({ query, step: null });
  if (place) showPlace(state.model.text, [place[0], place[0]]);
}

/** @param {boolean} takesFocus */
function markChosen(takesFocus) {
  for (const button of sheet.querySelectorAll("button")) {
    const isChosen = button.value === state.step?.join();
    button.parentElement?.classList.toggle("is-chosen", isChosen);
    button.ariaPressed = String(isChosen);
    if (isChosen && takesFocus) button.focus();
  }
}

/** @param {number[]} path */
function choose(path) {
  const place = stepAt(path)?.place;
  if (path.join() !== state.step?.join()) update({ step: path });
  if (place) showPlace(state.model.text, place);
}

/**
 * @param {Drawing} step
 * @param {number[]} path
 * @returns {HTMLElement}
 */
function drawStep(step, path) {
  const { shape, label, caption, count, operands } = step;
  const [isEvent, values] = [shape === "event", step.arguments.map(([, value]) => value)];
  const title = values.length ? `${label} ${values.join(", ")}` : label;
  const button = h(
    "button",
    { value: path.join(), ariaLabel: `${count === "!" ? `!${title}` : title + count} ${caption}`, title: caption },
    h("b", {}, title || "( )"),
    h("small", {}, caption),
  );
  button.onfocus = button.onpointerdown = () => choose(path);
  button.onkeydown = (event) => pressKey(event, step, path);
  const element = h(
    "div",
    { className: `step ${isEvent ? "event" : `box ${shape}`} ${count === "!" ? "is-absent" : count ? "is-list" : ""}` },
    button,
    count && h("span", { className: "count", ariaHidden: "true" }, count),
    operands.length > 0 &&
      h("div", { className: "operands" }, ...operands.map((operand, at) => drawStep(operand, [...path, at]))),
  );
  if (currentQuery()?.isEditable) allowDragging(element, path);
  return element;
}

/**
 * A step that is dropped on another of its box swaps places with it.
 * @param {HTMLElement} element
 * @param {number[]} path
 */
function allowDragging(element, path) {
  const isNeighbour = () => {
    const from = state.step ?? [];
    return path.length > 0 && from.slice(0, -1).join() === path.slice(0, -1).join() && from.length === path.length;
  };
  element.draggable = path.length > 0;
  element.ondragstart = (event) => void (event.target === element && choose(path));
  element.ondragover = (event) => void (isNeighbour() && event.preventDefault());
  element.ondrop = () => {
    if (isNeighbour() && state.step?.at(-1) !== path.at(-1)) editStep({ move: path[path.length - 1] });
  };
}

/**
 * @param {KeyboardEvent} event
 * @param {Drawing} step
 * @param {number[]} path
 */
function pressKey(event, step, path) {
  const go = (/** @type {number[]} */ to) => stepAt(to) && choose(to);
  const along = (/** @type {number} */ by) => {
    if (event.shiftKey) moveStep(by);
    else if (path.length) go(path.with(-1, path[path.length - 1] + by));
  };
  const toggle = (/** @type {string} */ count) => () => editStep({ count: step.count === count ? "" : count });
  /** @type {Record<string, (() => unknown) | undefined>} */
  const actions = event.ctrlKey || event.metaKey ? {
    z: () => stepThroughHistory(event.shiftKey ? "redo" : "undo"),
    y: () => stepThroughHistory("redo"),
  } : {
    arrowleft: () => along(-1),
    arrowright: () => along(1),
    arrowup: () => go(path.slice(0, -1)),
    arrowdown: () => go([...path, 0]),
    enter: () => byId(step.shape === "event" ? "step-alias" : "step-operator").focus(),
    insert: () => addStep(null, false),
    delete: () => editStep("remove"),
    backspace: () => editStep("remove"),
    "!": toggle("!"),
    "+": toggle("^+"),
    "*": toggle("^*"),
  };
  const action = event.altKey ? undefined : actions[event.key.toLowerCase()];
  if (action) event.preventDefault();
  action?.();
}
