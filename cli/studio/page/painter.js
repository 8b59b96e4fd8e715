// Paints the timeline on a canvas. However many items are in view, each pixel of a track is painted about once.

import { h } from "./dom.js";
import { eventsCalled, firstEndingAt, matchesOf, TRACKS } from "./lanes.js";
import { state } from "./state.js";
import { roundTimes } from "./time.js";

/** @import { Item, Lane } from "./types.js" */

/**
 * @typedef {object} View
 * @property {Lane[]} lanes
 * @property {number} from The time at the left edge.
 * @property {number} to
 * @property {number} width In CSS pixels, as is all that follows.
 * @property {number} height
 * @property {number} scroll How far the lanes are scrolled up.
 */
/** @typedef {Item & {label?: string, isCulprit?: boolean}} Lit */
/** @typedef {Record<(typeof INKS)[number], string>} Inks */

const INKS = /** @type {const} */ (["rule", "ink", "quiet", "accent", "match", "lit", "error", "violet"]);

/** As in results.css. */
export const [AXIS_HEIGHT, LANE_HEIGHT] = [28, 52];
const TRACK_OFFSETS = [0, -13, 13];
const RADIUS = 4.5;
const MOST_LINKS = 200;

/** @type {(view: View, time: number) => number} */
const xOf = ({ from, to, width }, time) => ((time - from) / (to - from)) * width;

/** @type {(view: View, x: number) => number} */
export const timeAt = ({ from, to, width }, x) => from + (x / width) * (to - from);

/** @type {(view: View, lane: Lane) => number} */
const topOf = (view, lane) => AXIS_HEIGHT + view.lanes.indexOf(lane) * LANE_HEIGHT - view.scroll;

/** @type {(view: View, item: Item) => number} */
const yOf = (view, { lane, index }) => topOf(view, lane) + LANE_HEIGHT / 2 + TRACK_OFFSETS[lane.tracks[index]];

/**
 * The item that is nearest to a point, if one is near.
 * @param {View} view
 * @param {number} x
 * @param {number} y
 * @returns {Item | null}
 */
export function itemAt(view, x, y) {
  const lane = view.lanes[Math.floor((y + view.scroll - AXIS_HEIGHT) / LANE_HEIGHT)];
  if (!lane || y < AXIS_HEIGHT) return null;
  const [reach, middle] = [12, topOf(view, lane) + LANE_HEIGHT / 2];
  const last = firstEndingAt(lane, timeAt(view, x + reach) + lane.longest);
  let [nearest, least] = [-1, reach];
  for (let index = firstEndingAt(lane, timeAt(view, x - reach)); index < last; index++) {
    const [left, right] = [xOf(view, lane.starts[index]), xOf(view, lane.ends[index])];
    const away = Math.hypot(Math.max(left - x, x - right, 0), y - middle - TRACK_OFFSETS[lane.tracks[index]]);
    if (away < least) [nearest, least] = [index, away];
  }
  return nearest < 0 ? null : { lane, index: nearest };
}

/**
 * What the pick lights up: the events of a match, the matches of an event, and the events of a near miss.
 * @returns {Lit[]}
 */
export function litItems() {
  const { pick, miss } = state;
  const missed = miss.flatMap((glow) => eventsCalled([glow.id]).map((item) => ({ ...item, ...glow })));
  if (!pick) return missed;
  const { lane, index } = pick;
  return [...missed, ...(lane.kind === "rows" ? eventsCalled(lane.events[index]) : matchesOf(lane.ids[index]))];
}

/** The page's colours, which a canvas cannot take from a style sheet. */
export function readInks() {
  const probe = document.body.appendChild(h("span"));
  const inks = INKS.map((name) => {
    probe.style.color = `var(--${name})`;
    return [name, getComputedStyle(probe).color];
  });
  probe.remove();
  return /** @type {Inks} */ (Object.fromEntries(inks));
}

export class Painter {
  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {View} view
   * @param {Inks} inks
   */
  constructor(pen, view, inks) {
    this.pen = pen;
    this.view = view;
    this.inks = inks;
  }

  /**
   * @param {Lit[]} lit
   * @param {boolean} areRowsStale
   */
  paint(lit, areRowsStale) {
    const { pen, view, inks } = this;
    pen.font = "11px system-ui, sans-serif";
    pen.textAlign = "center";
    this.axis();
    pen.beginPath();
    pen.rect(0, AXIS_HEIGHT, view.width, view.height);
    pen.clip();
    const first = Math.floor(view.scroll / LANE_HEIGHT);
    for (const lane of view.lanes.slice(first, first + Math.ceil(view.height / LANE_HEIGHT) + 1)) {
      [pen.globalAlpha, pen.fillStyle] = [1, inks.rule];
      pen.fillRect(0, topOf(view, lane), view.width, 1);
      pen.globalAlpha = lane.kind === "rows" && areRowsStale ? 0.2 : lit.length ? 0.4 : 0.9;
      pen.fillStyle = { events: inks.accent, rows: inks.match, ticks: inks.violet }[lane.kind];
      this.ticks(lane);
      this.items(lane);
    }
    pen.globalAlpha = 1;
    this.unreached();
    this.lights(lit);
  }

  axis() {
    const { pen, view, inks } = this;
    for (const [time, label] of roundTimes(view.from, view.to, view.width / 110)) {
      const [x, margin] = [Math.round(xOf(view, time)), pen.measureText(label).width / 2];
      [pen.globalAlpha, pen.fillStyle] = [0.5, inks.rule];
      pen.fillRect(x, AXIS_HEIGHT - 4, 1, view.height);
      [pen.globalAlpha, pen.fillStyle] = [1, inks.quiet];
      pen.fillText(label, Math.min(Math.max(x, margin + 2), view.width - margin - 2), AXIS_HEIGHT - 10);
    }
  }

  /** @param {Lane} lane */
  ticks(lane) {
    if (!lane.ticks) return;
    const [{ pen, view }, { period, start, delay }] = [this, lane.ticks];
    const stride = period * Math.ceil((2 * (view.to - view.from)) / view.width / period);
    const first = start + delay + Math.max(Math.ceil((view.from - start - delay) / stride), 0) * stride;
    for (let count = 0; count < view.width && first + count * stride <= view.to; count++) {
      pen.fillRect(xOf(view, first + count * stride) - 1, topOf(view, lane) + 16, 2, LANE_HEIGHT - 32);
    }
  }

  /** @param {Lane} lane */
  items(lane) {
    const { pen, view } = this;
    const [first, last] = [firstEndingAt(lane, timeAt(view, -RADIUS)), timeAt(view, view.width + RADIUS)];
    const [end, middle] = [firstEndingAt(lane, last + lane.longest), topOf(view, lane) + LANE_HEIGHT / 2];
    pen.beginPath();
    if (end - first <= view.width / 2) {
      for (let index = first; index < end; index++) this.outline({ lane, index }, RADIUS);
      return pen.fill();
    }
    // There are too many for shapes, so each track has a bar wherever it has an item.
    const changes = Array.from({ length: TRACKS }, () => new Int32Array(view.width + 2));
    const column = (/** @type {number} */ time) => Math.min(Math.max(Math.floor(xOf(view, time)), 0), view.width);
    for (let index = first; index < end; index++) {
      changes[lane.tracks[index]][column(lane.starts[index])]++;
      changes[lane.tracks[index]][column(lane.ends[index]) + 1]--;
    }
    changes.forEach((track, number) => {
      for (let x = 0, depth = 0; x < view.width; x++) {
        depth += track[x];
        // A pixel that stands for more items is taller.
        const half = depth ? Math.min(2 + Math.log2(depth) / 2, 6) : 0;
        if (depth) pen.rect(x, middle + TRACK_OFFSETS[number] - half, 1, 2 * half);
      }
    });
    pen.fill();
  }

  /**
   * Adds an item to the path: a dot for an event and a diamond for a row, with a bar back to its start.
   * @param {Item} item
   * @param {number} radius
   */
  outline(item, radius) {
    const [{ pen, view }, { lane, index }] = [this, item];
    const [x, y] = [this.xWithinReach(lane.ends[index]), yOf(view, item)];
    const left = this.xWithinReach(lane.starts[index]);
    if (left < x) pen.roundRect(left, y - radius / 2, x - left, radius, radius / 2);
    if (lane.kind === "events") {
      pen.moveTo(x + radius, y);
      return pen.arc(x, y, radius, 0, 2 * Math.PI);
    }
    const reach = radius + 1.5;
    pen.moveTo(x, y - reach);
    [[reach, 0], [0, reach], [-reach, 0]].forEach(([right, down]) => pen.lineTo(x + right, y + down));
    pen.closePath();
  }

  /** @param {number} time */
  xWithinReach(time) {
    return Math.min(Math.max(xOf(this.view, time), -1e5), 1e5);
  }

  /** Shades the time that a run did not get to. */
  unreached() {
    if (!state.run?.stopped) return;
    const [{ pen, view, inks }, x] = [this, Math.max(this.xWithinReach(state.run.reached), 0)];
    [pen.globalAlpha, pen.fillStyle] = [0.1, inks.lit];
    pen.fillRect(x, AXIS_HEIGHT, Math.max(view.width - x, 0), view.height);
    pen.globalAlpha = 1;
    pen.fillText("The run stopped before here", (x + view.width) / 2, view.height - 10);
  }

  /** @param {Lit[]} lit */
  lights(lit) {
    const [{ pen, view, inks }, { pick }] = [this, state];
    /** @type {(item: Item) => [number, number]} */
    const point = (item) => [this.xWithinReach(item.lane.ends[item.index]), yOf(view, item)];
    [pen.strokeStyle, pen.lineWidth] = [inks.lit, 1.2];
    pen.beginPath();
    const linked = pick ? lit.filter((item) => item.lane.kind !== pick.lane.kind) : [];
    for (const item of linked.length <= MOST_LINKS ? linked : []) {
      const other = pick ?? item;
      const [event, row] = item.lane.kind === "rows" ? [other, item] : [item, other];
      pen.moveTo(...point(event));
      const time = Math.max(event.lane.ends[event.index], row.lane.starts[row.index]);
      pen.lineTo(this.xWithinReach(Math.min(time, row.lane.ends[row.index])), yOf(view, row));
    }
    pen.stroke();

    const painted = new Set();
    for (const item of lit) {
      const [x, y] = point(item);
      const spot = Math.round(y) * 1e6 + Math.round(x / 2);
      if (x < -RADIUS || (x > view.width + RADIUS && item.lane.kind === "events") || painted.has(spot)) continue;
      painted.add(spot);
      pen.fillStyle = item.isCulprit ? inks.error : inks.lit;
      pen.beginPath();
      this.outline(item, RADIUS + 1);
      pen.fill();
      if (item.label) pen.fillText(item.label, x, y + (item.isCulprit ? 21 : -12));
    }
    if (!pick) return;
    [pen.fillStyle, pen.strokeStyle, pen.lineWidth] = [inks.lit, inks.ink, 3.5];
    pen.beginPath();
    this.outline(pick, RADIUS + 1.5);
    pen.stroke();
    pen.fill();
  }
}
