// Says what is picked on the timeline or, if nothing is, how the current query has fared.

import { byId, counted, fill, h, prose } from "./dom.js";
import { DAWN, eventsCalled, matchesOf, whereIs } from "./lanes.js";
import { currentQuery, state, update, watch } from "./state.js";
import { clockTime, fullTime, span } from "./time.js";
import { pickBeside } from "./timeline.js";

/** @import { Item, Rejected, Run } from "./types.js" */

/** A list shows this many at first, and five times as many each time that more are asked for. */
const LISTED = 5;
const MOST_LISTED = 625;
/** As in `trial/rows.rs`. */
const MOST_REJECTED = 1000;

export function startDetails() {
  watch(["pick", "run", "query", "model"], () => {
    const { pick, run } = state;
    const content = pick ? picked(pick) : run ? overview(run) : [];
    const empty = h("p", { className: "empty" }, "Matches, and the reasons for misses, are shown here.");
    fill(byId("details"), ...troubles(), ...(run ? content : [empty]));
  });
  watch(["pick"], () => byId("inspector").scrollTo(0, 0));
}

function troubles() {
  const { failed, stopped, reached = -Infinity } = state.run ?? {};
  const sure = reached > DAWN ? ` The matches before ${fullTime(reached)} are all there.` : "";
  const advice = "A shorter `WITHIN`, a key, or `BATCHMODE` gives fewer matches.";
  return [
    failed && h("p", { className: "failed" }, prose(failed)),
    stopped && h("p", { className: "stopped" }, prose(`The run was stopped: ${stopped}.${sure} ${advice}`)),
  ];
}

/**
 * @param {number} length
 * @param {(index: number) => HTMLElement} entry
 * @returns {HTMLElement}
 */
function list(length, entry, shown = LISTED) {
  const entries = Array.from({ length: Math.min(length, shown) }, (_, index) => h("li", {}, entry(index)));
  const showMore = () => {
    const longer = list(length, entry, 5 * shown);
    element.replaceWith(longer);
    longer.querySelectorAll("button")[shown]?.focus();
  };
  const more = h("button", { className: "link", disabled: shown >= MOST_LISTED, onclick: showMore });
  more.append(`${(length - shown).toLocaleString("en")} more`);
  const element = h("ul", { className: "items" }, ...entries, length > shown && h("li", {}, more));
  return element;
}

/** @param {Item} item */
function summary(item) {
  const { lane, index } = item;
  const fields = lane.fields(index);
  const title = [lane.name, ...fields.map((field) => field.join(" "))].join("\n");
  return h(
    "button",
    { className: "plain", title, onclick: () => pickBeside(item, 0) },
    h("span", { className: "quiet" }, lane.ends[index] > DAWN ? clockTime(lane.ends[index]) : "always"),
    h("span", {}, fields.map(([name, value]) => (lane.kind === "rows" ? `${name} ${value}` : value)).join(", ")),
  );
}

/** @param {Rejected} rejected */
function rejection({ event, cause }) {
  const [item] = eventsCalled(event === null ? [] : [event]);
  const text = event === null ? cause : `${whereIs(event)}: ${cause}`;
  return h("button", { className: "plain", title: text, onclick: () => item && pickBeside(item, 0) }, prose(text));
}

/** @param {Run} run */
function overview({ lanes, notes, rejected }) {
  const lane = lanes.find(({ name }) => name === currentQuery()?.name);
  const many = rejected.length >= MOST_REJECTED ? "At least " : "";
  return [
    lane && h("h2", {}, h("span", {}, h("code", {}, lane.name), `: ${counted(lane.ends.length, "match", "matches")}`)),
    lane && list(lane.ends.length, (index) => summary({ lane, index })),
    ...notes.slice(0, 20).map((note) => h("p", { className: "quiet" }, prose(note))),
    rejected.length > 0 && h("h3", { className: "failed" }, `${many}${counted(rejected.length, "row")} rejected`),
    rejected.length > 0 && list(rejected.length, (index) => rejection(rejected[index])),
  ];
}

/** @param {Item} item */
function picked(item) {
  const { lane, index } = item;
  const [isRow, id] = [lane.kind === "rows", lane.ids[index]];
  const related = isRow ? eventsCalled(lane.events[index]) : matchesOf(id);
  /** @type {(label: string, text: string, onclick: () => void) => HTMLElement} */
  const button = (label, text, onclick) => h("button", { ariaLabel: label, title: label, onclick }, text);
  const heading = h(
    "h2",
    {},
    h("span", { className: "spring" }, isRow ? "Match of " : "Event of ", h("code", {}, lane.name)),
    h(
      "span",
      { className: "group" },
      button("Previous", "‹", () => pickBeside(item, -1)),
      button("Next", "›", () => pickBeside(item, 1)),
      button("Back to the query", "✕", () => update({ pick: null })),
    ),
  );
  const when = lane.ends[index] > DAWN ? span(lane.starts[index], lane.ends[index]) : "from the beginning";
  const fields = lane.fields(index).slice(0, MOST_LISTED).map(([name, value]) => {
    return h("li", {}, h("span", { className: "quiet" }, name), ` ${value}`);
  });
  const faults = state.run?.rejected.filter(({ event }) => event === id) ?? [];
  const count = isRow ? counted(related.length, "event") : `In ${counted(related.length, "match", "matches")}`;
  return [
    heading,
    h("div", { className: "quiet" }, isRow ? when : `${when} · ${whereIs(id)}`),
    h("ul", { className: "values", ariaLabel: "Fields" }, ...fields),
    ...faults.map(({ cause }) => h("p", { className: "failed" }, prose(`Rejected: ${cause}`))),
    related.length > 0 && h("h3", {}, count),
    related.length > 0 && list(related.length, (at) => summary(related[at])),
  ];
}
