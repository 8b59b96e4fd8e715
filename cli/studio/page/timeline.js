// The timeline: its lanes, what stretch of time is in view, and picking by mouse and keyboard.

import { byId, counted, fill, h } from "./dom.js";
import { allLanes, DAWN, firstEndingAt } from "./lanes.js";
import { AXIS_HEIGHT, itemAt, LANE_HEIGHT, litItems, Painter, readInks, timeAt } from "./painter.js";
import { currentQuery, hasErrors, state, update, watch } from "./state.js";
import { dateAndZone, span } from "./time.js";

/** @import { Item, Lane } from "./types.js" */

const [canvas, labels] = [byId("timeline", HTMLCanvasElement), byId("lanes")];
/** @type {import("./painter.js").View} */
const view = { lanes: [], from: 0, to: 1e6, width: 1, height: 1, scroll: 0 };
let [inks, lit, isFitted, isPaintDue] = [readInks(), litItems(), true, false];

export function startTimeline() {
  let sampleExtent = "";
  watch(["events", "run", "model"], () => {
    view.lanes = allLanes();
    const newExtent = String(extent(state.events?.lanes ?? []));
    if (isFitted || newExtent !== sampleExtent) fit();
    sampleExtent = newExtent;
    fill(labels, ...view.lanes.map(label));
    byId("no-events").hidden = view.lanes.length > 0;
  });
  watch(["query"], () => {
    scrollToLane(view.lanes.findIndex(({ kind, name }) => kind === "rows" && name === currentQuery()?.name));
  });
  watch(["pick", "miss", "run"], () => (lit = litItems()));
  watch(["events", "run", "model", "pick", "miss", "remarks"], repaint);
  new ResizeObserver(repaint).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").onchange = () => ((inks = readInks()), repaint());
  labels.onscroll = repaint;

  byId("zoom-in").onclick = () => zoom(0.5);
  byId("zoom-out").onclick = () => zoom(2);
  byId("zoom-fit").onclick = fit;
  canvas.addEventListener("wheel", turnWheel, { passive: false });
  canvas.onkeydown = pressKey;
  followPointer();
}

/** @param {Lane} lane */
function label(lane) {
  const { queries, streams } = state.model;
  const written = queries.find(({ name }) => name === lane.name)?.writes.map((stream) => streams[stream].name) ?? [];
  const into = written.filter((name) => name !== lane.name).map((name) => ` → ${name}`);
  const caption = {
    events: counted(lane.ends.length, "event"),
    rows: counted(lane.ends.length, "match", "matches") + into.join(""),
    ticks: "timer",
  }[lane.kind];
  const onclick = () => {
    const query = lane.kind === "rows" ? queries.findIndex(({ name }) => name === lane.name) : -1;
    if (query >= 0) update({ query, step: null, pick: null });
    else pickNear(lane, view.from);
  };
  const properties = { className: `plain ${lane.kind}`, title: `${lane.name}: ${caption}`, onclick };
  return h("li", {}, h("button", properties, h("b", {}, lane.name), h("small", { className: "quiet" }, caption)));
}

function repaint() {
  if (!isPaintDue) requestAnimationFrame(paint);
  isPaintDue = true;
}

function paint() {
  isPaintDue = false;
  Object.assign(view, { width: canvas.clientWidth, height: canvas.clientHeight, scroll: labels.scrollTop });
  [canvas.width, canvas.height] = [view.width * devicePixelRatio, view.height * devicePixelRatio];
  byId("zone").textContent = view.lanes.length ? dateAndZone(view.from) : "";
  canvas.ariaDescription = span(view.from, view.to);
  const pen = canvas.getContext("2d");
  if (!pen || !view.lanes.length) return;
  pen.scale(devicePixelRatio, devicePixelRatio);
  new Painter(pen, view, inks).paint(lit, hasErrors());
}

/**
 * The first and the last time in `lanes`.
 * @param {Lane[]} lanes
 */
function extent(lanes) {
  let [first, last] = [Infinity, -Infinity];
  for (const { starts, ends } of lanes) {
    for (const start of starts) if (start > DAWN && start < first) first = start;
    last = Math.max(last, ends.at(-1) ?? last);
  }
  return first <= last ? [first, last] : [0, 0];
}

/**
 * Shows `length` of time from `from` on, within the times that there can be.
 * @param {number} from
 * @param {number} length
 */
function show(from, length) {
  view.from = Math.min(Math.max(from, 2 * DAWN), -2 * DAWN);
  [view.to, isFitted] = [view.from + length, false];
  repaint();
}

/** @type {(first: number, last: number, margin: number) => void} */
function showAround(first, last, margin) {
  const room = (last - first) * margin || 1e6;
  show(first - room, last - first + 2 * room);
}

function fit() {
  const [first, last] = extent(view.lanes);
  showAround(first, last, 0.04);
  isFitted = true;
}

/**
 * @param {number} factor
 * @param {number} [around] The time that stays where it is. By default that of the pick, if it is in view.
 */
function zoom(factor, around) {
  const [length, picked] = [view.to - view.from, state.pick?.lane.ends[state.pick.index] ?? NaN];
  around ??= view.from <= picked && picked <= view.to ? picked : view.from + length / 2;
  const wanted = Math.min(Math.max(length * factor, 50, Math.abs(around) * 1e-13), -3 * DAWN);
  show(around - ((around - view.from) * wanted) / length, wanted);
}

/** @param {number} pixels */
const pan = (pixels) => show(timeAt(view, pixels), view.to - view.from);

/** @param {WheelEvent} event */
function turnWheel(event) {
  event.preventDefault();
  const scale = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
  if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan((event.deltaX || event.deltaY) * scale);
  else zoom(Math.exp(event.deltaY * scale * (event.ctrlKey ? 0.01 : 0.003)), timeAt(view, event.offsetX));
}

function followPointer() {
  /** @type {{x: number, y: number, hasMoved: boolean} | null} */
  let drag = null;
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    drag = { x: event.offsetX, y: event.offsetY, hasMoved: false };
  };
  canvas.onpointermove = ({ offsetX: x, offsetY: y }) => {
    if (!drag) canvas.classList.toggle("is-over-item", itemAt(view, x, y) !== null);
    else if (drag.hasMoved || Math.hypot(x - drag.x, y - drag.y) > 4) {
      pan(drag.x - x);
      labels.scrollTop += drag.y - y;
      drag = { x, y, hasMoved: true };
    }
  };
  canvas.onpointerup = ({ offsetX: x, offsetY: y }) => {
    if (drag && !drag.hasMoved) update({ pick: itemAt(view, x, y) });
    drag = null;
  };
  canvas.onpointercancel = () => (drag = null);
}

/** @param {KeyboardEvent} event */
function pressKey(event) {
  const { pick } = state;
  const filled = view.lanes.filter(({ ends }) => ends.length > 0);
  const across = (/** @type {number} */ by) => {
    const lane = pick ? filled[filled.indexOf(pick.lane) + by] : filled.at(Math.min(by, 0));
    if (lane) pickNear(lane, pick ? pick.lane.starts[pick.index] : view.from);
  };
  /** @type {Record<string, (() => unknown) | undefined>} */
  const actions = {
    ArrowLeft: () => (event.shiftKey ? pan(-view.width / 4) : pick ? pickBeside(pick, -1) : across(1)),
    ArrowRight: () => (event.shiftKey ? pan(view.width / 4) : pick ? pickBeside(pick, 1) : across(1)),
    ArrowUp: () => across(-1),
    ArrowDown: () => across(1),
    Home: () => pick && pickBeside(pick, -Infinity),
    End: () => pick && pickBeside(pick, Infinity),
    Escape: () => update({ pick: null }),
    "+": () => zoom(0.5),
    "=": () => zoom(0.5),
    "-": () => zoom(2),
    0: fit,
  };
  const action = event.ctrlKey || event.metaKey || event.altKey ? undefined : actions[event.key];
  if (action) event.preventDefault();
  action?.();
}

/** @type {(lane: Lane, time: number) => void} */
function pickNear(lane, time) {
  if (lane.ends.length) pickBeside({ lane, index: firstEndingAt(lane, time) }, 0);
}

/**
 * Picks the item that is `by` places from `item` in its lane, and brings it into view.
 * @param {Item} item
 * @param {number} by
 */
export function pickBeside({ lane, index: from }, by) {
  const index = Math.min(Math.max(from + by, 0), lane.ends.length - 1);
  update({ pick: { lane, index } });
  bringIntoView(lane.starts[index], lane.ends[index]);
  scrollToLane(view.lanes.indexOf(lane));
}

/** @param {number} position */
function scrollToLane(position) {
  if (position < 0) return;
  const top = position * LANE_HEIGHT;
  labels.scrollTop = Math.max(Math.min(labels.scrollTop, top), top + LANE_HEIGHT + AXIS_HEIGHT - view.height);
}

/**
 * Pans to a stretch of time. It zooms too if the stretch would not fit, or would be too small to make out.
 * @param {number} start
 * @param {number} end
 */
export function bringIntoView(start, end) {
  const length = view.to - view.from;
  if (start < DAWN) return;
  if (end - start > length || (end > start && end - start < length / 100)) showAround(start, end, 1);
  else if (start < view.from || end > view.to) show((start + end - length) / 2, length);
}
