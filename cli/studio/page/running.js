// Runs the program over the sample whenever either changes.

import { trial } from "./api.js";
import { byId, counted } from "./dom.js";
import { eventsOf, firstEndingAt, rowLane } from "./lanes.js";
import { latestOnly } from "./notices.js";
import { hasErrors, state, update, watch } from "./state.js";

/** @import { Events, Heading, Item, RowColumns, Run } from "./types.js" */

const PAUSE = 150;

export const hasSample = () => state.files.some((file) => file.isUsed) || state.typed.trim() !== "";

/** Whether the rows are those of the program as it is now. */
export const isRunCurrent = () => state.run?.text === state.text && !state.isRunning;

export function startRunning() {
  const runSoon = latestOnly(run);
  let hasNewSample = true;
  const schedule = () => {
    // While the program is broken, the last rows stay in view.
    update({ isRunning: hasSample() && state.check !== null && (hasNewSample || !state.check.hasErrors) });
    if (!hasSample()) forgetSample();
    runSoon(PAUSE);
  };
  watch(["files", "typed", "until"], () => ((hasNewSample = true), schedule()));
  watch(["check"], schedule);
  watch(["run", "isRunning", "events", "remarks"], showState);

  /** @param {AbortSignal} signal */
  async function run(signal) {
    if (!state.isRunning) return;
    try {
      const result = await gather(signal);
      hasNewSample = false;
      update({ ...result, pick: pickAgain(result.events, result.run), isRunning: false });
    } finally {
      if (!signal.aborted) update({ isRunning: false });
    }
  }
}

/** An error that only the sample showed goes with it. */
function forgetSample() {
  const { text = "", remarks: list = [] } = state.check ?? {};
  update({ events: null, run: null, pick: null, remarks: { text, list } });
}

/** @param {AbortSignal} signal */
async function gather(signal) {
  const [text, knownEvents] = [state.check?.text ?? "", state.events?.sample.key ?? ""];
  /** @type {Events | null} */
  let events = null;
  /** @type {Run} */
  const run = { text, lanes: [], reached: -Infinity, rejected: [], notes: [], stopped: null, failed: null };
  /** @type {(Heading & {pieces: RowColumns[]})[]} */
  let queries = [];
  for await (const message of trial(text, { run: { knownEvents } }, signal)) {
    if (message.events !== undefined) events = message.events ? eventsOf(message.events) : state.events;
    if (message.remarks) update({ remarks: { text, list: message.remarks } });
    if (message.queries) queries = message.queries.map((query) => ({ ...query, pieces: [] }));
    if (message.rows) queries[message.rows.query].pieces.push(message.rows);
    const { reached = run.reached, rejected = run.rejected, notes = run.notes } = message;
    const { stopped = run.stopped, failed = run.failed } = message;
    Object.assign(run, { reached, rejected, notes, stopped, failed });
  }
  // An error that only the data shows, such as a field's name that is half typed, leaves the last rows in view too.
  if (state.run && events === state.events && hasErrors()) return { events, run: state.run };
  const printed = queries.filter((query) => query.isPrinted);
  run.lanes = printed.map(({ name, columns, pieces }) => rowLane(name, columns, pieces));
  return { events, run };
}

/**
 * What was picked, in a new run. If a match has gone, its first event is picked, which shows why.
 * @param {Events | null} events
 * @param {Run} run
 * @returns {Item | null}
 */
function pickAgain(events, run) {
  if (!state.pick) return null;
  const { lane: old, index } = state.pick;
  const event = (/** @type {number} */ id) => events?.byId.get(id) ?? null;
  if (old.kind === "events") return event(old.ids[index]);
  const [lane, behind] = [run.lanes.find(({ name }) => name === old.name), String(old.events[index])];
  for (let at = lane ? firstEndingAt(lane, old.starts[index]) : 0; lane && at < lane.ends.length; at++) {
    if (lane.starts[at] === old.starts[index] && String(lane.events[at]) === behind) return { lane, index: at };
  }
  return event(old.events[index][0]);
}

function showState() {
  const { events, run, isRunning } = state;
  const total = (/** @type {{ends: number[]}[]} */ lanes = []) => lanes.reduce((sum, { ends }) => sum + ends.length, 0);
  const parts = [counted(events?.byId.size ?? 0, "event")];
  if (hasErrors()) parts.push("the program has errors");
  else if (run?.lanes.length) parts.push(counted(total(run.lanes), "match", "matches"));
  if (run?.stopped) parts.push("stopped early");
  if (run?.failed) parts.push("the run failed");
  const element = byId("run-state");
  element.textContent = run ? parts.join(" · ") : isRunning ? "Reading…" : "";
  element.className = isRunning ? "quiet" : run?.failed ? "failed" : run?.stopped ? "stopped" : "";
  element.ariaBusy = String(isRunning);
}
