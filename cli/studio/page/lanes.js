// Events and rows as the timeline holds them.

import { state } from "./state.js";

/** @import { Events, Item, Lane, RowColumns, Sample } from "./types.js" */

export const TRACKS = 3;

/** The rows of a table that has no TIME hold from before this, and are not drawn. */
export const DAWN = -2e17;

/**
 * @param {Lane["kind"]} kind
 * @param {string} name
 * @param {{starts: number[], ends: number[], values: string[]}} items
 * @param {(index: number) => string[]} names
 * @returns {Lane}
 */
function makeLane(kind, name, { starts, ends, values }, names = () => []) {
  const [tracks, busyUntil] = [new Uint8Array(ends.length), Array(TRACKS).fill(-Infinity)];
  let longest = 0;
  for (let index = 0; index < ends.length; index++) {
    const free = busyUntil.findIndex((end) => end <= starts[index] && end < ends[index]);
    tracks[index] = free >= 0 ? free : (tracks[index - 1] + 1) % TRACKS;
    busyUntil[tracks[index]] = ends[index];
    longest = Math.max(longest, ends[index] - starts[index]);
  }
  /** @type {Lane["fields"]} */
  const fields = (index) => {
    const texts = values[index].split("\n");
    return names(index).map((field, at) => [field, texts[at]]);
  };
  return { kind, name, starts, ends, tracks, longest, fields, ids: [], events: [], ticks: null };
}

/**
 * @param {Sample} sample
 * @returns {Events}
 */
export function eventsOf(sample) {
  const byId = new Map();
  const lanes = sample.lanes.map((columns) => {
    const names = (/** @type {number} */ index) => columns.layouts[columns.layout[index]];
    const lane = { ...makeLane("events", columns.name, columns, names), ids: columns.ids };
    columns.ids.forEach((id, index) => byId.set(id, { lane, index }));
    return lane;
  });
  return { sample, lanes, byId };
}

/**
 * @param {string} name
 * @param {string[]} columns
 * @param {RowColumns[]} pieces
 * @returns {Lane}
 */
export function rowLane(name, columns, pieces) {
  const [starts, ends] = [pieces.flatMap((piece) => piece.starts), pieces.flatMap((piece) => piece.ends)];
  const lane = makeLane("rows", name, { starts, ends, values: pieces.flatMap((piece) => piece.values) }, () => columns);
  return { ...lane, events: pieces.flatMap((piece) => piece.events) };
}

/** A lane for each stream of the sample, each other input and timer of the program, and each query. */
export function allLanes() {
  const { events, run, model } = state;
  if (!events) return [];
  const others = model.streams.filter(({ name, isInput, ticks }) => {
    return (isInput || ticks) && !events.lanes.some((lane) => lane.name === name);
  });
  const none = { starts: [], ends: [], values: [] };
  const empty = others.map(({ name, ticks }) => ({ ...makeLane(ticks ? "ticks" : "events", name, none), ticks }));
  return [...events.lanes, ...empty, ...(run?.lanes ?? [])];
}

/**
 * The position of the first item that ends at `time` or later.
 * @param {Lane} lane
 * @param {number} time
 */
export function firstEndingAt({ ends }, time) {
  let [low, high] = [0, ends.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (ends[middle] < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * The matches that an event is in.
 * @param {number} id
 */
export function matchesOf(id) {
  /** @type {Item[]} */
  const found = [];
  for (const lane of state.run?.lanes ?? []) {
    lane.events.forEach((events, index) => events.includes(id) && found.push({ lane, index }));
  }
  return found;
}

/** @param {number[]} ids */
export const eventsCalled = (ids) => ids.flatMap((id) => state.events?.byId.get(id) ?? []);

/** An event's id is its source and its line, as `trial/mod.rs` packs them. */
const LINES = 2 ** 32;

/** @param {{source: number, line: number}} row */
export const idOf = ({ source, line }) => source * LINES + line;

/** @param {number} id */
export const whereIs = (id) => `${state.events?.sample.sources[Math.floor(id / LINES)]?.name}, line ${id % LINES}`;
