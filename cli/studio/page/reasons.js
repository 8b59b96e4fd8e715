// Asks why the picked event is in no match, or why the current query has no more, and shows the answer.

import { trial } from "./api.js";
import { byId, counted, fill, h, prose } from "./dom.js";
import { showPlace } from "./editor.js";
import { idOf } from "./lanes.js";
import { latestOnly } from "./notices.js";
import { isRunCurrent } from "./running.js";
import { currentQuery, state, update, watch } from "./state.js";
import { clockTime } from "./time.js";
import { bringIntoView } from "./timeline.js";

/** @import { Cause, Clause, Funnel, Miss, Report } from "./types.js" */

const PAUSE = 80;
const MOST_QUERIES = 8;
const panel = byId("reasons");

export function startReasons() {
  let isAskedFor = false;
  const explainSoon = latestOnly(async (signal) => {
    if (!isRunCurrent()) return;
    const [{ pick, run }, name] = [state, currentQuery()?.name];
    const lane = run?.lanes.find((one) => one.name === name);
    if (!lane || pick?.lane.kind === "rows") return show();
    if (pick) return explain(readers(pick.lane.name), pick.lane.ids[pick.index], signal);
    if (isAskedFor || (!lane.ends.length && !run?.stopped)) return explain([lane.name], null, signal);
    const onclick = () => ((isAskedFor = true), explainSoon());
    show(h("p", {}, h("button", { onclick }, "Why not more?")));
  });
  watch(["pick", "query"], () => ((isAskedFor = false), show(), update({ miss: [], spotlight: null })));
  watch(["pick", "query", "text", "isRunning"], () => {
    panel.classList.add("stale");
    if (!isRunCurrent()) update({ miss: [] });
    explainSoon(PAUSE);
  });
}

/** @param {import("./dom.js").Child[]} content */
function show(...content) {
  panel.classList.remove("stale");
  fill(panel, ...content);
}

/**
 * The queries that read a stream, or the rows of one that does. The current one comes first.
 * @param {string} name
 */
function readers(name) {
  const { queries, streams } = state.model;
  const [reached, found] = [new Set([streams.findIndex((stream) => stream.name === name)]), new Set()];
  for (const stream of reached) {
    for (const query of queries.filter(({ reads }) => reads.includes(stream))) {
      found.add(query);
      query.writes.forEach((written) => reached.add(written));
    }
  }
  const all = new Set([...queries.slice(state.query, state.query + 1), ...queries]);
  return [...all].filter((query) => found.has(query)).map((query) => query.name);
}

/**
 * @param {string[]} queries
 * @param {number | null} event
 * @param {AbortSignal} signal
 */
async function explain(queries, event, signal) {
  if (!queries.length) return show(h("p", { className: "quiet" }, "No query reads this stream."));
  if (!panel.hasChildNodes()) show(h("p", { className: "quiet" }, "Looking for near misses…"));
  const [{ text }, parts] = [state, /** @type {HTMLElement[]} */ ([])];
  for await (const message of trial(text, { explain: { queries: queries.slice(0, MOST_QUERIES), event } }, signal)) {
    const { report, failed, stopped } = message;
    if (report && !parts.length) pointOut(report, text);
    if (report) parts.push(drawReport(report, text));
    if (failed ?? stopped) parts.push(h("p", { className: "failed" }, prose(`No answer: ${failed ?? stopped}`)));
    show(...parts);
  }
  const others = queries.length - MOST_QUERIES;
  const hint = `${counted(others, "more query reads", "more queries read")} this stream: choose one to see it here.`;
  show(...parts, others > 0 && h("p", { className: "quiet" }, hint));
}

/**
 * Lights up the nearest miss, and marks what stopped it.
 * @param {Report} report
 * @param {string} text
 */
function pointOut({ causes, focus }, text) {
  const cause = focus?.rows ? undefined : causes.find((one) => !one.is_remote);
  const place = cause?.clause?.place;
  if (cause?.misses.length) lightUp(cause.misses[0]);
  update({ spotlight: place ? { text, place } : null });
}

/** @param {Miss} miss */
function lightUp({ events }) {
  const glows = events.flatMap(({ alias, rows, is_culprit: isCulprit }) => {
    return rows.map((row, at) => ({ id: idOf(row), label: at ? "" : alias, isCulprit }));
  });
  update({ miss: glows });
}

/**
 * @param {Report} report
 * @param {string} text The program that it is about.
 * @returns {HTMLElement}
 */
function drawReport({ query, rows, aliases, conditions, causes, focus, notes, upstream }, text) {
  const [near, remote] = [false, true].map((isRemote) => causes.filter((cause) => cause.is_remote === isRemote));
  const ofQuery = rows ? `What else \`${query}\` missed` : `Why \`${query}\` has no match`;
  const ofEvent = focus?.rows ? `How \`${query}\` took it` : `Why it is in no match of \`${query}\``;
  const verdicts = (focus?.verdicts ?? []).map(({ alias, clause, text: words }) => {
    return h("p", {}, prose(`As \`${alias}\`, `), pointer(clause, text, words));
  });
  const tested = conditions.map(({ clause, passed, stopped, is_partial: isPartial }) => {
    const all = `${isPartial ? "at least " : ""}${counted(passed + stopped, "combination")}`;
    return h("p", {}, `${passed.toLocaleString("en")} of ${all} passed `, pointer(clause, text, `\`${clause.text}\``));
  });
  const none = !causes.length && "No change to one clause gives another match.";
  /** @type {(summary: string, parts: HTMLElement[]) => HTMLElement | false} */
  const folded = (summary, parts) => parts.length > 0 && h("details", {}, h("summary", {}, summary), ...parts);
  return h(
    "div",
    {},
    h("h3", {}, prose(focus ? ofEvent : ofQuery)),
    ...near.map((cause) => drawCause(cause, text)),
    ...verdicts,
    ...(focus ? [] : [...aliases.map((funnel) => drawFunnel(funnel, text)), ...tested]),
    ...[none, ...notes].map((note) => note && h("p", { className: "quiet" }, prose(note))),
    folded("Misses that were far off", remote.map((cause) => drawCause(cause, text))),
    folded("The queries that feed it", upstream.map((report) => drawReport(report, text))),
  );
}

/**
 * Words that lead to a clause in the editor.
 * @param {Clause | null} clause
 * @param {string} text
 * @param {string} words
 */
function pointer(clause, text, words) {
  const place = clause?.place;
  if (!place) return prose(words);
  const onclick = () => showPlace(text, place, { takesFocus: true });
  return h("button", { className: "link", title: "Show it in the program", onclick }, prose(words));
}

/**
 * @param {Cause} cause
 * @param {string} text
 */
function drawCause({ kind, title, clause, stopped, is_partial: isPartial, misses }, text) {
  const entries = misses.map((miss) => {
    const onclick = () => {
      lightUp(miss);
      bringIntoView(miss.start, miss.end);
      if (clause?.place) showPlace(text, clause.place);
    };
    const time = h("code", { className: "quiet" }, clockTime(miss.end));
    const properties = { className: "plain", title: "Show it on the timeline", onclick };
    return h("li", {}, h("button", properties, time, prose(miss.reason)));
  });
  const cures = [...new Set(misses.map((miss) => miss.cure))];
  return h(
    "div",
    { className: `cause ${kind}` },
    pointer(clause, text, title[0].toUpperCase() + title.slice(1)),
    ` stopped ${isPartial ? "at least " : ""}${counted(stopped, "match", "matches")}`,
    h("ul", {}, ...entries),
    ...cures.map((cure) => cure && h("div", { className: "quiet" }, prose(`Cure: ${cure}`))),
  );
}

/**
 * How many events each condition of an alias let through.
 * @param {Funnel} funnel
 * @param {string} text
 */
function drawFunnel({ alias, stream, events, steps }, text) {
  /** @type {(label: HTMLElement, passed: number) => HTMLElement} */
  const row = (label, passed) => {
    const level = h("div", { className: "level" });
    level.style.width = `${(100 * passed) / (events || 1)}%`;
    const count = h("td", { className: passed ? "" : "failed" }, passed.toLocaleString("en"));
    return h("tr", {}, h("td", {}, label), h("td", {}, level), count);
  };
  const rows = steps.map(({ clause, passed, example }) => {
    const sample = example && h("span", { className: "quiet" }, ` (${example})`);
    return row(h("span", {}, pointer(clause, text, `\`${clause.text}\``), sample), passed);
  });
  return h("table", { className: "funnel" }, row(h("b", {}, prose(`\`${alias}\` of \`${stream}\``)), events), ...rows);
}
