// The data that the parts of the page share, and the way to be told when it changes.

/** @import { Description, Events, Glow, Item, Opening, Place, Remark, Run, SampleFile } from "./types.js" */

export const state = {
  /** @type {Opening} */
  opening: { file: null, samples: [], until: null, serve: null },

  // What the user has written, and what the program's file held when it was last read or saved.
  text: "",
  typed: "",
  until: "",
  saved: "",
  /** @type {SampleFile[]} */
  files: [],

  // What the compiler has said. Each has the text that it is about, which may be older than the editor's.
  /** @type {{text: string, description: Description, remarks: Remark[], hasErrors: boolean} | null} */
  check: null,
  /** @type {{text: string, list: Remark[]}} Those of `check`, or of the run, which knows the sample too. */
  remarks: { text: "", list: [] },
  /** @type {Description & {text: string}} As `check`, but it outlasts a query that does not parse for the moment. */
  model: { text: "", colours: [], streams: [], queries: [] },

  /** @type {Events | null} */
  events: null,
  /** @type {Run | null} */
  run: null,
  isRunning: false,

  // What the user is looking at.
  query: 0,
  /** @type {number[] | null} The path to a step of that query's pattern. */
  step: null,
  /** @type {Item | null} */
  pick: null,
  /** @type {Glow[]} The events of a near miss. */
  miss: [],
  /** @type {{text: string, place: Place} | null} */
  spotlight: null,
};

/** @typedef {keyof typeof state} Key */

/** @type {{keys: Key[], react: () => unknown}[]} */
const watchers = [];

/**
 * Calls `react` now, and after each update that changes one of `keys`.
 * @param {Key[]} keys
 * @param {() => unknown} react
 */
export function watch(keys, react) {
  watchers.push({ keys, react });
  react();
}

/** @param {Partial<typeof state>} changes */
export function update(changes) {
  const changed = /** @type {Key[]} */ (Object.keys(changes)).filter((key) => changes[key] !== state[key]);
  Object.assign(state, changes);
  watchers.filter(({ keys }) => keys.some((key) => changed.includes(key))).forEach(({ react }) => react());
}

export const hasErrors = () => state.remarks.list.some((remark) => remark.isError);

export const currentQuery = () => state.model.queries.at(state.query);
