// Starts `epl` and a browser for the tests. $EPL names the binary, and $CHROMIUM the browser.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

/** @import { TestContext } from "node:test" */
/** @import { Page } from "playwright-core" */

const ROOT = resolve(import.meta.dirname, "../../..");
export const EPL = resolve(ROOT, process.env.EPL ?? join(process.env.CARGO_TARGET_DIR ?? "target", "debug/epl"));
const PATIENCE = 30_000;

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
});
after(() => browser.close());

/** @param {string} path */
export const example = (path) => readFileSync(join(ROOT, "examples", path), "utf8");

/**
 * A folder that holds `files`, and goes when the test ends.
 * @param {TestContext} test
 * @param {Record<string, string | Buffer>} files
 */
export function folderWith(test, files = {}) {
  const folder = mkdtempSync(join(tmpdir(), "epl-test-"));
  Object.entries(files).forEach(([name, content]) => writeFileSync(join(folder, name), content));
  test.after(() => rmSync(folder, { recursive: true, force: true, maxRetries: 3 }));
  return folder;
}

/**
 * Starts a subcommand that listens, on a free port, and gives the address that it prints.
 * @param {TestContext} test
 * @param {string} folder
 * @param {string[]} words
 */
export async function listening(test, folder, words) {
  const child = spawn(EPL, [...words, "--listen", "0"], { cwd: folder });
  const ended = once(child, "exit");
  const stop = () => (child.kill(), ended);
  test.after(stop);
  let said = "";
  [child.stdout, child.stderr].forEach((output) => output.on("data", (text) => (said += text)));
  const address = () => /http:\/\/127\.0\.0\.1:\d+(\/#\w+)?/.exec(said)?.[0] ?? "";
  await eventually(() => assert.ok(address(), said));
  return { url: address(), stop };
}

/**
 * Opens the studio on a folder. The test fails if the page throws, or asks anything of another site.
 * @param {TestContext} test
 * @param {{files?: Record<string, string | Buffer>, words?: string[], folder?: string}} setting
 */
export async function openStudio(test, { files, words = [], folder = folderWith(test, files) } = {}) {
  const { url, stop } = await listening(test, folder, ["studio", ...words]);
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 } });
  const [page, faults] = [await context.newPage(), /** @type {string[]} */ ([])];
  page.setDefaultTimeout(PATIENCE);
  page.on("pageerror", (error) => faults.push(String(error.stack)));
  page.on("console", (message) => /Security Policy|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(request.url()));
  test.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  await ready(page);
  return { page, folder, url, stop };
}

/** @param {Page} page */
export const ready = (page) => page.locator("main:not([inert])").waitFor();

/**
 * Tries `check` until it no longer throws.
 * @param {() => unknown} check
 */
export async function eventually(check) {
  for (const began = Date.now(); ; await sleep(20)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() - began > PATIENCE) throw error;
    }
  }
}

/** @type {(page: Page, selector: string, expected: RegExp) => Promise<unknown>} */
export const shows = (page, selector, expected) =>
  eventually(async () => assert.match((await page.locator(selector).allTextContents()).join("|"), expected));

/** @param {Page} page */
export const programOf = (page) => page.locator("#program").inputValue();

/** @type {(page: Page, expected: string) => Promise<unknown>} */
export const becomes = (page, expected) => eventually(async () => assert.equal(await programOf(page), expected));

/** @type {(page: Page, name: string) => Promise<void>} */
export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

/**
 * Selects `old` in the program, and types over it.
 * @type {(page: Page, old: string, text: string) => Promise<void>}
 */
export async function retype(page, old, text) {
  const start = (await programOf(page)).indexOf(old);
  assert.ok(start >= 0, old);
  await page.locator("#program").focus();
  await page.evaluate(([from, to]) => document.querySelector("textarea")?.setSelectionRange(from, to), [
    start,
    start + old.length,
  ]);
  await page.keyboard.type(text);
}

/**
 * Where the timeline has shapes of one of the page's colours, from the left, along the middle of a lane.
 * @param {Page} page
 * @param {number} lane
 * @param {string} ink
 */
export function shapes(page, lane, ink) {
  return page.evaluate(({ lane: number, ink: name }) => {
    const [canvas, label] = [document.querySelector("canvas"), document.querySelectorAll("#lanes li")[number]];
    const pen = canvas?.getContext("2d");
    if (!canvas || !pen || !label) return [];
    const probe = document.body.appendChild(document.createElement("i"));
    probe.style.color = `var(--${name})`;
    const wanted = getComputedStyle(probe).color.match(/\d+/g)?.map(Number) ?? [];
    probe.remove();
    const [box, { top, height }] = [canvas.getBoundingClientRect(), label.getBoundingClientRect()];
    const { data } = pen.getImageData(0, top + height / 2 - box.top - 1, canvas.width, 1);
    const isInked = (/** @type {number} */ x) =>
      data[4 * x + 3] > 80 && wanted.every((part, at) => Math.abs(data[4 * x + at] - part) < 45);
    const found = [];
    for (let x = 0, start = 0; x <= canvas.width; x++) {
      if (isInked(x)) continue;
      if (x - start > 3) found.push({ x: box.left + (start + x) / 2, y: top + height / 2, width: x - start });
      start = x + 1;
    }
    return found;
  }, { lane, ink });
}

/**
 * Waits until a lane has so many shapes of a colour, and gives them.
 * @param {Page} page
 * @param {number} lane
 * @param {string} ink
 * @param {number} count
 */
export async function painted(page, lane, ink, count) {
  await eventually(async () => assert.equal((await shapes(page, lane, ink)).length, count, `${ink} in lane ${lane}`));
  return shapes(page, lane, ink);
}
