// A small chart over time for each numeric column of a query's latest rows.

import { h, svg } from "./dom.js";
import { clockTime } from "./time.js";

const [MOST_POINTS, MOST_COLUMNS] = [2000, 12];

/** @typedef {{time: number, value: number, text: string}} Dot The text is exact, and the value only places it. */

export class Charts {
  /** @type {Map<string, Dot[]>} */
  #columns = new Map();
  #isDrawDue = false;

  /** @param {HTMLElement} panel */
  constructor(panel) {
    this.panel = panel;
  }

  clear() {
    this.#columns.clear();
    this.panel.replaceChildren();
  }

  /**
   * @param {number} time
   * @param {Record<string, string>} numbers
   */
  add(time, numbers) {
    for (const [name, text] of Object.entries(numbers)) {
      if (!this.#columns.has(name) && this.#columns.size < MOST_COLUMNS) this.#columns.set(name, []);
      const dots = this.#columns.get(name) ?? [];
      if (dots.push({ time, value: Number(text), text }) > 2 * MOST_POINTS) dots.splice(0, MOST_POINTS);
    }
    if (!this.#isDrawDue) setTimeout(() => this.#draw(), 100);
    this.#isDrawDue = true;
  }

  #draw() {
    this.#isDrawDue = false;
    const figures = [...this.#columns].map(([name, dots]) => chart(name, dots.slice(-MOST_POINTS)));
    const none = h("p", { className: "empty" }, "These rows have no numbers to chart.");
    this.panel.replaceChildren(...(figures.length ? figures : [none]));
  }
}

/**
 * @param {string} name
 * @param {Dot[]} dots
 */
function chart(name, dots) {
  const [first, last] = [dots[0], dots[dots.length - 1]];
  const low = dots.reduce((least, dot) => (dot.value < least.value ? dot : least));
  const high = dots.reduce((most, dot) => (dot.value > most.value ? dot : most));
  /** @type {(value: number, from: number, to: number) => number} */
  const share = (value, from, to) => (to > from ? (100 * (value - from)) / (to - from) : 50);
  const points = dots.map(({ time, value }) => {
    return `${share(time, first.time, last.time).toFixed(2)} ${(100 - share(value, low.value, high.value)).toFixed(2)}`;
  });
  /** @type {(className: string, ends: string[]) => HTMLElement} */
  const range = (className, ends) => h("div", { className }, ...ends.map((end) => h("span", {}, end)));
  const short = (/** @type {Dot} */ dot) => (/[.e]/.test(dot.text) ? String(+dot.value.toPrecision(6)) : dot.text);
  return h(
    "figure",
    {},
    h("figcaption", {}, h("span", {}, name), h("b", {}, last.text)),
    svg(
      "svg",
      { viewBox: "-1 -8 102 116", preserveAspectRatio: "none", role: "img", "aria-label": `${name} over time` },
      svg("path", { d: `M${points.join("L")}` }),
      svg("path", { class: "last", d: `M${points[points.length - 1]}h0` }),
    ),
    range("range up", [short(high), short(low)]),
    range("range", [clockTime(first.time), clockTime(last.time)]),
  );
}
