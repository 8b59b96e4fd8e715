// Running a rule over events, and finding out why it does not fire.

import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { eventually, example, openStudio, painted, press, retype, shapes, shows } from "./harness.js";

const RULE = `CREATE QUERY retry
SELECT bad.user
FROM logins bad, logins good
PATTERN bad; good
WHERE bad.result = 'failed' AND good.result = 'ok' AND good.user = bad.user
WITHIN 5 sec`;
const LOGINS = "time,user,result\n1000,ann,failed\n4000,ann,ok\n9000,bob,failed\n12000,eve,ok\n";

test("a rule is typed, matches, is broken, and says why it no longer fires", async (t) => {
  const { page } = await openStudio(t);
  await page.locator("#program").pressSequentially(RULE);
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), press(page, "Open a sample")]);
  await chooser.setFiles({ name: "logins.csv", mimeType: "text/csv", buffer: Buffer.from(LOGINS) });
  await shows(page, "#run-state", /^4 events · 1 match$/);

  const [events, [match]] = [await painted(page, 0, "accent", 4), await painted(page, 1, "match", 1)];
  assert.ok(Math.abs(match.x - (events[0].x + events[1].x) / 2) < 6, "the match lies under its two events");
  await page.mouse.click(match.x, match.y);
  await shows(page, "#details", /Match of retry.*user "ann".*2 events/);
  const lit = await painted(page, 0, "lit", 2);
  assert.ok(lit.every(({ x }, at) => Math.abs(x - events[at].x) < 2), "its events are lit");

  await retype(page, "5 sec", "2 sec");
  await shows(page, "#run-state", /^4 events · 0 matches$/);
  await painted(page, 1, "match", 0);
  await shows(page, "#reasons", /Why it is in no match of retry/);
  await shows(page, "#reasons .cause.within", /^WITHIN.* stopped 1 match.*3 sec/);
  await shows(page, "#backdrop .spotlight", /2.*sec/);

  await page.mouse.click(events[2].x, events[2].y);
  await shows(page, "#details", /logins\.csv, line 4.*user "bob"/);
  await shows(page, "#reasons", /As good, .*good\.result = 'ok'/);
  await press(page, "Back to the query");
  await shows(page, "#reasons", /Why retry has no match/);
  await shows(page, "#reasons .funnel >> nth=0", /bad of logins4bad\.result = 'failed'2/);
});

test("the timeline works by keyboard, and zooms and pans", async (t) => {
  const files = { "r.epl": RULE, "logins.csv.gz": gzipSync(LOGINS) };
  const { page } = await openStudio(t, { files, words: ["r.epl", "--input", "logins.csv.gz"] });
  const before = await painted(page, 0, "accent", 4);
  const gap = (/** @type {{x: number}[]} */ dots) => dots[1].x - dots[0].x;
  await page.mouse.move(before[0].x, before[0].y);
  await page.mouse.wheel(0, -Math.log(2) / 0.003);
  const zoomed = await painted(page, 0, "accent", 2);
  assert.ok(Math.abs(zoomed[0].x - before[0].x) < 2 && Math.abs(gap(zoomed) - 2 * gap(before)) < 3);
  await page.mouse.down();
  await page.mouse.move(before[0].x + 100, before[0].y);
  await page.mouse.up();
  await eventually(async () => assert.ok(Math.abs((await shapes(page, 0, "accent"))[0].x - zoomed[0].x - 100) < 2));
  await page.keyboard.press("0");
  await painted(page, 0, "accent", 4);

  for (const [key, expected] of /** @type {const} */ ([
    ["ArrowRight", /line 2.*In 1 match/],
    ["End", /line 5/],
    ["ArrowLeft", /line 4/],
    ["ArrowDown", /^Match of retry/],
    ["Escape", /^retry: 1 match/],
  ])) {
    await page.keyboard.press(key);
    await shows(page, "#details", expected);
  }
});

test("typed events get a lane for each stream, and their text and large integers are shown as they are", async (t) => {
  const program = "CREATE QUERY `<b>` SELECT a.id + 1 AS next, a.note FROM s a PATTERN a WHERE a.id > 0";
  const { page } = await openStudio(t, { files: { "r.epl": program }, words: ["r.epl"] });
  const note = "<img src=x onerror=alert(1)>";
  await page.getByRole("tab", { name: "Events" }).click();
  await page.locator("#typed").fill(`{"_stream_": "s", "ts": 1, "id": 9007199254740993, "note": "${note}"}
    {"_stream_": "<i>other</i>", "ts": 2}\n{"_stream_": "s", "ts": "soon"}`);
  await shows(page, "#lanes b", /^s\|<i>other<\/i>\|<b>$/);
  await shows(page, "#details", /1 row rejectedtyped events, line 3: /);
  await page.locator("#details .items button").first().click();
  await shows(page, "#details .values li", /^next 9007199254740994\|note "<img src=x onerror=alert\(1\)>"$/);
  await page.locator("#details .items button").first().click();
  await shows(page, "#details .values li", /id 9007199254740993\|note "<img/);
  assert.equal(await page.locator("main img, main i").count(), 0);

  await page.locator("#typed").fill("id,note\n1,no time");
  await shows(page, "#details", /^typed events: no column looks like the time/);
  await shows(page, "#lanes b", /^$/);
});

test("the model shows a cascade, whose matches light up the events at its root", async (t) => {
  const files = { "r.epl": example("rack-temperature/program.epl"), "e.csv": example("rack-temperature/events.csv") };
  const { page } = await openStudio(t, { files, words: ["r.epl", "-i", "e.csv"] });
  await page.getByRole("tab", { name: "Model" }).click();
  await shows(page, "#model .caption", /^13 events\|\d matches\|stream\|1 match$/);
  assert.equal(await page.locator("#model .edge").count(), 3);
  await page.getByRole("button", { name: "alerts: 1 match, from Warning" }).press("Enter");
  await page.locator("#details .items button").first().click();
  await shows(page, "#details", /^Match of alerts.*[34] events/);
  await page.getByRole("tab", { name: "Pattern" }).click();
  await shows(page, "#drawing b", /^->\|every\|a\|where timer:within\(20 sec\)\|b$/);
});
