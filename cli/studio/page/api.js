// Talks to the studio's server.

import { state } from "./state.js";

/** @import { Message } from "./types.js" */

// The token comes in the address, and is kept for this tab alone.
function takeToken() {
  if (location.hash.length > 1) sessionStorage.setItem("token", location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
}
takeToken();
addEventListener("hashchange", () => location.reload());

/** An answer that is not a success. */
export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {unknown} [content] Text and files are sent as they are, and all else as JSON.
 * @param {AbortSignal} [signal]
 */
async function send(method, path, content, signal) {
  const body = typeof content === "string" || content instanceof Blob ? content : JSON.stringify(content, wellFormed);
  const headers = { authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const response = await fetch(`api/${path}`, { method, headers, body, signal }).catch((error) => {
    throw signal?.aborted ? error : new Refusal("The studio does not answer. This browser keeps your edits.", 0);
  });
  if (response.status === 401) throw new Refusal("Open the whole address that `epl studio` has printed.", 401);
  if (!response.ok) throw new Refusal((await response.json()).error, response.status);
  return response;
}

/** @type {(key: string, value: unknown) => unknown} */
const wellFormed = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);

/** @param {Parameters<typeof send>} request */
export const ask = async (...request) => (await send(...request)).json();

/**
 * The values in an answer of JSON Lines, as they come.
 * @param {Parameters<typeof send>} request
 */
export async function* lines(...request) {
  const reader = (await send(...request)).body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader?.read(); read && !read.done; read = await reader?.read()) {
    const pieces = read.value.split("\n");
    pieces[0] = unfinished + pieces[0];
    unfinished = pieces.pop() ?? "";
    for (const line of pieces.filter(Boolean)) {
      request[3]?.throwIfAborted();
      yield JSON.parse(line);
    }
  }
  request[3]?.throwIfAborted();
}

/**
 * Has the server do `task` with the events as they are now.
 * @param {string} program
 * @param {object | string} task
 * @param {AbortSignal} [signal]
 * @returns {AsyncGenerator<Message>}
 */
export function trial(program, task, signal) {
  const order = { program, typed: state.typed, until: state.until.trim() || null, task };
  return lines("POST", "trial", order, signal);
}
