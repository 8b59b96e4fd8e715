// The fields and buttons under the pattern, which show and change the chosen step.

import { byId, fill, h } from "./dom.js";
import { currentQuery, state, watch } from "./state.js";
import { addStep, editStep, moveStep, positionBeside, stepAt } from "./steps.js";

const [alias, stream, times] = ["alias", "stream", "times"].map((name) => byId(`step-${name}`, HTMLInputElement));
const [operator, count] = ["operator", "count"].map((name) => byId(`step-${name}`, HTMLSelectElement));
const values = byId("step-arguments");

/**
 * A refused edit leaves the step as it was, and so must the fields.
 * @param {import("./types.js").Edit} edit
 */
const submit = (edit) => editStep(edit).then(show);

export function startStepForm() {
  byId("step").onsubmit = (event) => event.preventDefault();
  alias.onchange = () => submit({ rename: alias.value });
  stream.onchange = () => submit({ stream: stream.value });
  operator.onchange = () => submit({ operator: { name: operator.value, arguments: [] } });
  values.onchange = () => {
    const texts = [...values.querySelectorAll("input")].map((input) => input.value);
    submit({ operator: { name: operator.value, arguments: texts } });
  };
  count.onchange = times.onchange = () => submit({ count: count.value === "^" ? `^${times.value}` : count.value });
  byId("add-before").onclick = () => addStep(null, true);
  byId("add-after").onclick = () => addStep(null, false);
  byId("add-and").onclick = () => addStep("&", false);
  byId("add-or").onclick = () => addStep("|", false);
  byId("move-back").onclick = () => moveStep(-1);
  byId("move-on").onclick = () => moveStep(1);
  byId("remove").onclick = () => editStep("remove");
  watch(["model", "query", "step"], show);
  watch(["model", "events"], () => {
    const { model, events } = state;
    const names = new Set([...model.streams, ...(events?.lanes ?? []), ...model.queries].map(({ name }) => name));
    byId("stream-names").replaceChildren(...[...names].map((value) => h("option", { value })));
  });
}

/** What each field was last given. One that the user is typing in is left alone until the step changes. */
const given = new WeakMap();

/**
 * @param {HTMLInputElement | HTMLSelectElement} field
 * @param {string | null} value Null if the step has no such thing.
 */
function set(field, value) {
  if (field.parentElement) field.parentElement.hidden = value === null;
  const isBeingTyped = field === document.activeElement && field.type === "text" && given.get(field) === value;
  if (value !== null && !isBeingTyped) field.value = value;
  given.set(field, value);
}

function show() {
  const [query, step] = [currentQuery(), stepAt(state.step)];
  const hint = query?.isEditable ? "Choose a step to change it." : "An Esper or XML pattern is edited in its text.";
  byId("step").hidden = !step || !query?.isEditable;
  byId("step-hint").textContent = query && byId("step").hidden ? hint : "";
  if (!step) return;

  const [isEvent, exactly] = [step.shape === "event", /^\^(\d+)$/.exec(step.count)?.[1] ?? null];
  const option = (/** @type {{name: string, meaning: string}} */ { name, meaning }) => {
    return h("option", { value: name }, name ? `${name} (${meaning})` : "none");
  };
  operator.replaceChildren(...step.choices.map(option));
  set(alias, isEvent ? step.label : null);
  set(stream, isEvent ? step.caption : null);
  set(operator, isEvent ? "" : step.label);
  set(count, exactly ? "^" : step.count);
  set(times, exactly);
  const field = (/** @type {[string, string]} */ [name, value]) => {
    return h("label", {}, name[0].toUpperCase() + name.slice(1), h("input", { value, size: 7 }));
  };
  fill(values, ...step.arguments.map(field));
  byId("move-back", HTMLButtonElement).disabled = positionBeside(-1) === null;
  byId("move-on", HTMLButtonElement).disabled = positionBeside(1) === null;
  byId("remove", HTMLButtonElement).disabled = !state.step?.length;
}
