// Times the page with 100,000 events. It is not among the tests: give it a release build in $EPL.

import { test } from "node:test";
import { openStudio, shows } from "./harness.js";

/** @import { Page } from "playwright-core" */

const PROGRAM = `CREATE QUERY spree SELECT a.card, b.amount FROM payments a, payments b PATTERN a; b
WHERE a.card = b.card AND a.amount > 500 AND b.amount > a.amount WITHIN 10 sec`;
const REPEATS = 5;

function payments() {
  let seed = 1;
  const draw = (/** @type {number} */ below) => (seed = (seed * 48271) % 2147483647) % below;
  const row = (/** @type {unknown} */ _, /** @type {number} */ at) =>
    `${new Date(1.74e12 + 10 * at).toISOString()},card-${draw(1000)},shop-${draw(50)},${draw(100_000) / 100}\n`;
  return `time,card,shop,amount\n${Array.from({ length: 100_000 }, row).join("")}`;
}

/**
 * The milliseconds from writing `text` in the editor until the timeline has been painted with the new run.
 * @param {Page} page
 * @param {string} text
 * @returns {Promise<number>}
 */
const timeEdit = (page, text) => page.evaluate((program) => new Promise((resolve) => {
  const [field, status, began] = [document.querySelector("textarea"), document.querySelector("#run-state"), Date.now()];
  if (!field || !status) return;
  const observer = new MutationObserver(() => {
    if (status.ariaBusy === "true") return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(Date.now() - began)));
  });
  observer.observe(status, { attributeFilter: ["aria-busy"] });
  field.value = program;
  field.dispatchEvent(new Event("input"));
}), text);

/** @type {(page: Page) => Promise<number>} The milliseconds of a frame, while all the events are in view and panned. */
const timeFrame = (page) => page.evaluate(async () => {
  const [canvas, frames, began] = [document.querySelector("canvas"), 120, performance.now()];
  for (let frame = 0; frame < frames; frame++) {
    canvas?.dispatchEvent(new WheelEvent("wheel", { deltaX: frame % 2 ? 5 : -5 }));
    await new Promise(requestAnimationFrame);
  }
  return (performance.now() - began) / frames;
});

test("100,000 events", async (t) => {
  const files = { "r.epl": PROGRAM, "payments.csv": payments() };
  const { page } = await openStudio(t, { files, words: ["r.epl", "-i", "payments.csv"] });
  const loaded = () => shows(page, "#run-state", /^100,000 events · [\d,]+ matches$/);
  /** @type {(what: string, work: (round: number) => Promise<unknown>) => Promise<void>} */
  const report = async (what, work) => {
    const times = [];
    for (let round = 0; round < REPEATS; round++) {
      const [began, own] = [performance.now(), await work(round)];
      times.push(typeof own === "number" ? own : performance.now() - began);
    }
    t.diagnostic(`${what}: ${times.sort((a, b) => a - b)[REPEATS >> 1].toFixed(0)} ms`);
  };
  await loaded();
  t.diagnostic(String(await page.locator("#run-state").textContent()));
  await report("load the page, the events and the matches", () => page.reload().then(loaded));
  await report("from an edit to its matches", (round) => timeEdit(page, PROGRAM.replace("500", `50${round + 1}`)));
  await report("a frame", () => timeFrame(page));
  await report("from picking an event to the reasons", async () => {
    await page.locator("#timeline").press("ArrowRight");
    await shows(page, "#reasons:not(.stale)", /As a/);
  });
  const loose = PROGRAM.replace(/WHERE.*/, "WITHIN 1 day");
  await report("to stop a rule with 5 billion matches", (round) => timeEdit(page, `${loose} -- ${round}`));
});
