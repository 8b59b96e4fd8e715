// The studio with a real `epl serve`.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { folderWith, listening, openStudio, press, shows } from "./harness.js";

test("a program is deployed, and its numeric columns are charted as rows come", async (t) => {
  const program = "CREATE QUERY hot SELECT r.celsius, r.serial, r.room FROM readings r PATTERN r WHERE r.celsius > 30";
  const folder = folderWith(t, { "heat.epl": program });
  const serve = await listening(t, folder, ["serve", "--state", "state"]);
  const words = ["heat.epl", "--serve", serve.url, "--serve-token", "state/token"];
  const { page } = await openStudio(t, { folder, words });
  await press(page, "Deploy");
  await page.keyboard.press("Enter");
  await shows(page, "#notices", /Deployed heat, with 1 query/);
  await shows(page, "#live-state", /^0 rows so far$/);

  const headers = { authorization: `Bearer ${readFileSync(join(folder, "state/token"), "utf8").trim()}` };
  assert.equal(await (await fetch(`${serve.url}/programs/heat`, { headers })).text(), program);
  const line = (/** @type {number} */ celsius, /** @type {number} */ at) =>
    `{"ts": ${1000 * at}, "celsius": ${celsius}, "serial": 900719925474099${at}, "room": "a"}\n`;
  const body = [35, 20, 41.5, 38, 0].map(line).join("");
  assert.ok((await fetch(`${serve.url}/events/readings`, { method: "POST", headers, body })).ok);
  await shows(page, "#charts figcaption", /^celsius38\|serial9007199254740993$/);
  await shows(page, "#charts .range.up >> nth=0", /^41\.535$/);
  assert.equal((await page.locator("#charts path").first().getAttribute("d"))?.split("L").length, 3);

  await serve.stop();
  await shows(page, "#live-state", /trying again/);
});
