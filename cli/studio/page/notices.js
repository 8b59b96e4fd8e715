// Says how an action went, and asks before one that is hard to take back.

import { byId, h, prose } from "./dom.js";

const SHOWN_FOR = 8000;

/**
 * A notice that offers an action, or tells of a failure, stays until it is closed or another comes.
 * @param {string} text
 * @param {{isFailure?: boolean, action?: [string, () => unknown]}} options
 */
export function tell(text, { isFailure = false, action } = {}) {
  /** @type {() => void} */
  const close = () => notice.remove();
  const notice = h(
    "div",
    { className: isFailure ? "is-failure" : "" },
    h("p", {}, text.includes("\n") ? h("code", {}, text) : prose(text)),
    action && h("button", { onclick: guarded(() => (close(), action[1]())) }, action[0]),
    h("button", { className: "plain", ariaLabel: "Close", onclick: close }, "✕"),
  );
  byId("notices").replaceChildren(notice);
  if (!isFailure && !action) setTimeout(close, SHOWN_FOR);
}

/**
 * `work`, with its failures told to the user.
 * @template {unknown[]} Arguments
 * @param {(...values: Arguments) => unknown} work
 * @returns {(...values: Arguments) => Promise<void>}
 */
export function guarded(work) {
  return async (...values) => {
    try {
      await work(...values);
    } catch (error) {
      if (error instanceof Error && error.name !== "AbortError") tell(error.message, { isFailure: true });
    }
  };
}

/**
 * A function that starts `work` after a pause, and calls off the work of the call before.
 * @param {(signal: AbortSignal) => unknown} work
 */
export function latestOnly(work) {
  let controller = new AbortController();
  return (pause = 0) => {
    controller.abort();
    const { signal } = (controller = new AbortController());
    setTimeout(guarded(() => signal.aborted || work(signal)), pause);
  };
}

/**
 * Gives the name that the user has confirmed, or null.
 * @param {{title: string, text: string, name: string, verb: string}} question
 * @returns {Promise<string | null>}
 */
export function askForName({ title, text, name, verb }) {
  const [dialog, field] = [byId("question", HTMLDialogElement), byId("question-name", HTMLInputElement)];
  byId("question-title").textContent = title;
  byId("question-text").replaceChildren(prose(text));
  byId("question-go").textContent = verb;
  byId("question-cancel").onclick = () => dialog.close();
  [field.value, dialog.returnValue] = [name, ""];
  dialog.showModal();
  field.select();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue ? field.value.trim() : null);
  });
}
