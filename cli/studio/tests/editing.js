// The editor, the pattern's picture, and what becomes of edits.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { becomes, EPL, eventually, example, openStudio, press, programOf, ready, retype, shows } from "./harness.js";

test("an error is underlined in place, after text outside ASCII", async (t) => {
  const { page } = await openStudio(t);
  await page.locator("#program").fill("-- 😀 é\nSELECT '😀😀', 甲.id FROM s 甲 PATTERN 甲 WHERE 乙乙.id > 1");
  await shows(page, "#backdrop .error", /^乙乙$/);
  await shows(page, "#backdrop .text", /^'😀😀'$/);
  await page.getByRole("button", { name: /Error, line 2: unknown alias 乙乙/ }).click();
  await page.keyboard.insertText("甲");
  await shows(page, "#remarks li", /^$/);
  await shows(page, "#backdrop .alias", /^甲\|甲\|甲\|甲$/);
});

test("an error that only the sample shows holds Deploy back, and goes with the sample", async (t) => {
  const files = { "r.epl": "SELECT c.idd FROM calls c PATTERN c", "calls.csv": "ts,id\n1,a\n" };
  const { page } = await openStudio(t, { files, words: ["r.epl", "-i", "calls.csv"] });
  await shows(page, "#remarks li", /has no field idd/);
  assert.ok(await page.locator("#deploy").isDisabled());
  await page.getByRole("tab", { name: "Events" }).click();
  await page.getByRole("checkbox", { name: "calls.csv" }).uncheck();
  await shows(page, "#remarks li", /^$/);
  assert.ok(await page.locator("#deploy").isEnabled());
});

test("the pattern is edited in its picture, and the rest of the text stays", async (t) => {
  /** @type {(from: string, pattern: string, alias?: string) => string} */
  const program = (from, pattern, alias = "a") =>
    `-- 😀 top\nCREATE QUERY q\nSELECT   ${alias}.id  -- who\nFROM ${from}\nPATTERN ${pattern} -- steps\nWITHIN 5 sec\n`;
  const { page } = await openStudio(t, { files: { "r.epl": program("s a, s b", "a; b") }, words: ["r.epl"] });
  await press(page, "a s");
  await page.getByLabel("Alias").fill("first");
  await press(page, "Add after");
  await becomes(page, program("s first, s b, s a", "first; a; b", "first"));
  await page.getByLabel("Stream", { exact: true }).fill("t");
  await page.keyboard.press("Enter");
  await page.getByLabel("How many").selectOption("!");
  await becomes(page, program("s first, s b, t a", "first; !a; b", "first"));

  await page.getByRole("button", { name: "!a t" }).focus();
  for (const key of ["+", "Shift+ArrowRight"]) await page.keyboard.press(key);
  await becomes(page, program("s first, s b, t a", "first; b; a^+", "first"));
  await shows(page, "#drawing b", /^;\|first\|b\|a$/);
  await page.getByRole("button", { name: "b s" }).dragTo(page.getByRole("button", { name: "first s" }));
  await becomes(page, program("s first, s b, t a", "b; first; a^+", "first"));
  await page.getByRole("button", { name: "a^+ t" }).press("Delete");
  await becomes(page, program("s first, s b", "b; first", "first"));
  await page.getByLabel("Operator").selectOption("Tcs");
  await page.getByRole("textbox", { name: "Max" }).fill("3 sec");
  await page.keyboard.press("Enter");
  await becomes(page, program("s first, s b", "Tcs(b, first, 0, 3 sec)", "first"));

  await page.getByRole("textbox", { name: "Min" }).fill("9 sec");
  await page.keyboard.press("Enter");
  await shows(page, "#notices", /the least distance is above the greatest/);
  await page.getByRole("button", { name: "b s" }).press("Control+z");
  await becomes(page, program("s first, s b", "Tcs(b, first, 0, 1 sec)", "first"));
});

test("edits outlast a reload, and a save overwrites nobody else's", async (t) => {
  const { page, folder } = await openStudio(t, { files: { "r.epl": "-- one\r\n-- two\r\n" }, words: ["r.epl"] });
  const onDisk = () => readFileSync(join(folder, "r.epl"), "utf8");
  await page.getByRole("tab", { name: "Events" }).click();
  await page.locator("#typed").fill("ts,v\n1,2");
  await retype(page, "two", "2");
  await page.reload();
  await ready(page);
  assert.deepEqual([await programOf(page), await page.locator("#typed").inputValue()], ["-- one\n-- 2\n", "ts,v\n1,2"]);
  await page.keyboard.press("Control+s");
  await shows(page, "#file-state", /^$/);
  assert.equal(onDisk(), "-- one\r\n-- 2\r\n");

  await retype(page, "one", "1");
  writeFileSync(join(folder, "r.epl"), "-- theirs\n");
  await press(page, "Save");
  await shows(page, "#notices", /r\.epl has changed since it was opened/);
  assert.equal(onDisk(), "-- theirs\n");
  await press(page, "Overwrite");
  await eventually(() => assert.equal(onDisk(), "-- 1\n-- 2\n"));

  await shows(page, "#file-state", /^$/);
  writeFileSync(join(folder, "r.epl"), "-- from another editor\n");
  await page.evaluate(() => dispatchEvent(new Event("focus")));
  await becomes(page, "-- from another editor\n");
});

test("a run is saved as a test, which passes until the rule is broken", async (t) => {
  const files = { "my rules.epl": example("call-timeouts/program.epl"), "e.csv": example("call-timeouts/events.csv") };
  const { page, folder } = await openStudio(t, { files, words: ["my rules.epl", "-i", "e.csv"] });
  await press(page, "Save as test");
  await page.keyboard.press("Enter");
  await shows(page, "#notices", /Saved .*timed_out\.epltest/);
  assert.match(readFileSync(join(folder, "timed_out.epltest"), "utf8"), /--- rows\n.*"c2".*\n.*"c5".*\n$/);
  assert.match(execFileSync(EPL, ["test"], { cwd: folder, encoding: "utf8" }), /1 passed, 0 failed/);
  writeFileSync(join(folder, "my rules.epl"), files["my rules.epl"].replace("2 sec", "3 sec"));
  assert.match(spawnSync(EPL, ["test"], { cwd: folder, encoding: "utf8" }).stdout, /0 passed, 1 failed/);
});

test("the sample's stream is declared once, by the program's name for it", async (t) => {
  const program = "SELECT c.id FROM calls c PATTERN c";
  const files = { "r.epl": program, "export.csv": "ts,id\n1,a\n", "more.csv": "ts,id\n2,b\n" };
  const { page } = await openStudio(t, { files, words: ["r.epl", "-i", "export.csv", "-i", "more.csv"] });
  await page.getByRole("tab", { name: "Events" }).click();
  await press(page, "Declare the streams");
  await becomes(page, `CREATE STREAM calls (\n    ts BIGINT,\n    id STRING\n) TIME ts;\n\n${program}`);
  await press(page, "Declare the streams");
  await shows(page, "#notices", /declared already/);
  await page.getByRole("checkbox", { name: "more.csv" }).uncheck();
  await shows(page, "#run-state", /^1 event · 1 match$/);
});

test("with no file, the example's test is downloaded, and holds its program", async (t) => {
  const { page, folder } = await openStudio(t);
  await press(page, "Start from an example");
  await shows(page, "#run-state", /^8 events · 1 match$/);
  await press(page, "Save as test");
  const [download] = await Promise.all([page.waitForEvent("download"), page.keyboard.press("Enter")]);
  await download.saveAs(join(folder, download.suggestedFilename()));
  assert.match(execFileSync(EPL, ["test"], { cwd: folder, encoding: "utf8" }), /1 passed, 0 failed/);
});
