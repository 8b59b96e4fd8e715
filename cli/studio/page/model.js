// The program as a graph of streams and queries. The compiler lays it out.

import { ask } from "./api.js";
import { byId, counted, fill, h, svg } from "./dom.js";
import { showPlace } from "./editor.js";
import { latestOnly } from "./notices.js";
import { chooseQuery } from "./pattern.js";
import { state, watch } from "./state.js";

/** @import { Graph, Member } from "./types.js" */

const panel = byId("model");

export function startModel() {
  const drawSoon = latestOnly(async (signal) => {
    if (panel.hidden) return;
    /** @type {Graph} */
    const graph = await ask("POST", "graph", state.model.text, signal);
    const empty = h("p", { className: "empty" }, "The streams and queries of the program are drawn here.");
    if (!signal.aborted) fill(panel, graph.boxes.length ? drawGraph(graph) : empty);
  });
  watch(["model", "query", "run", "events"], () => drawSoon());
  byId("model-tab").addEventListener("shown", () => drawSoon());
}

/** @param {Member} member */
function describe(member) {
  const { model, run, events } = state;
  if ("query" in member) {
    const { name } = model.queries[member.query];
    const rows = run?.lanes.find((lane) => lane.name === name)?.ends.length;
    const caption = rows === undefined ? "query" : counted(rows, "match", "matches");
    const kind = member.query === state.query ? "query is-chosen" : "query";
    return { kind, name, caption, choose: () => chooseQuery(member.query) };
  }
  const { name, place, isTable, isInput, ticks } = model.streams[member.stream];
  const kind = isTable ? "table" : ticks ? "timer" : "stream";
  const count = events?.lanes.find((lane) => lane.name === name)?.ends.length ?? 0;
  const caption = kind === "stream" && isInput && events ? counted(count, "event") : kind;
  return { kind, name, caption, choose: () => place && showPlace(model.text, place) };
}

/** @param {Graph} graph */
function drawGraph({ size: [width, height], boxes, arrows }) {
  const sources = Map.groupBy(arrows, ([[, to]]) => to);
  const nodes = boxes.map((box, at) => drawBox(box, sources.get(at)?.map(([[from]]) => boxes[from][1]) ?? []));
  const tip = { id: "tip", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" };
  return svg(
    "svg",
    { width, height, role: "group", "aria-label": "Streams and queries" },
    svg("marker", tip, svg("path", { d: "M0 0L8 4L0 8z" })),
    ...arrows.map(([, points]) => drawArrow(points)),
    // From left to right, which is the order for the keyboard.
    ...[...boxes.keys()].sort((a, b) => boxes[a][2][0] - boxes[b][2][0]).map((at) => nodes[at]),
  );
}

/** @param {[number, number][]} points */
function drawArrow(points) {
  const curves = points.slice(1).map(([x, y], at) => {
    const middle = (points[at][0] + x) / 2;
    return `C${middle} ${points[at][1]} ${middle} ${y} ${x} ${y}`;
  });
  return svg("path", { class: "edge", d: `M${points[0].join(" ")}${curves.join("")}`, "marker-end": "url(#tip)" });
}

/**
 * @param {Graph["boxes"][number]} box
 * @param {string[]} sources
 */
function drawBox([member, label, [x, y], [width, height]], sources) {
  const { kind, name, caption, choose } = describe(member);
  const from = sources.length ? `, from ${sources.join(" and ")}` : "";
  const element = svg(
    "g",
    { class: `node ${kind}`, tabindex: 0, role: "button", "aria-label": `${name}: ${caption}${from}` },
    svg("title", {}, name),
    svg("rect", { x, y, width, height, rx: "query" in member ? 6 : height / 2 }),
    svg("text", { x: x + width / 2, y: y + height / 2 - 2 }, label),
    svg("text", { x: x + width / 2, y: y + height / 2 + 12, class: "caption" }, caption),
  );
  element.onclick = choose;
  element.onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    choose();
  };
  return element;
}
