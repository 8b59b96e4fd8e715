// Large samples, rules that explode, and who may ask.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { test } from "node:test";
import { EPL, folderWith, openStudio, retype, shows } from "./harness.js";

/** @type {(count: number, time: (at: number) => number) => string} */
const events = (count, time) =>
  `ts,k,v\n${Array.from({ length: count }, (_, at) => `${time(at)},${at % 100},${at}\n`).join("")}`;

test("100,000 events are shown, and a rule with billions of matches over them is stopped", async (t) => {
  const program = "CREATE QUERY q SELECT b.v FROM s a, s b PATTERN a; b WHERE a.k = 7 AND b.k = 9 WITHIN 5";
  const files = { "r.epl": program, "s.csv": events(100_000, (at) => at) };
  const { page } = await openStudio(t, { files, words: ["r.epl", "-i", "s.csv", "--run-time", "1min"] });
  await shows(page, "#run-state", /^100,000 events · 1,000 matches$/);
  await retype(page, "WHERE a.k = 7 AND b.k = 9 WITHIN 5", "WITHIN 1 day");
  await shows(page, "#run-state", /^100,000 events · 250,000 matches · stopped early$/);
  await shows(page, "#details", /q has 250000 rows already/);
});

test("a run that passes its memory or its time is ended, and the next one works", async (t) => {
  const program = "CREATE QUERY q SELECT * FROM s a, s b, s c, s d PATTERN a & b & c & d WITHIN 1";
  const files = { "r.epl": program, "s.csv": events(2000, () => 5) };
  const large = await openStudio(t, { files, words: ["r.epl", "-i", "s.csv", "--run-memory", "80MiB"] });
  await shows(large.page, "#details", /The run was stopped: it needed more than 80\.0 MiB of memory/);
  await retype(large.page, ", s b, s c, s d PATTERN a & b & c & d", " PATTERN a");
  await shows(large.page, "#run-state", /^2,000 events · 2,000 matches$/);

  files["r.epl"] = program.replace("WITHIN", "WHERE a.v + b.v + c.v + d.v < 0 WITHIN");
  const slow = await openStudio(t, { files, words: ["r.epl", "-i", "s.csv", "--run-time", "1s"] });
  await shows(slow.page, "#details", /The run was stopped: it took more than 1 sec/);
});

test("the page is public, and all else needs the token", async (t) => {
  const { page, url } = await openStudio(t, { files: { "r.epl": "-- private" }, words: ["r.epl"] });
  const { origin, hash } = new URL(url);
  assert.equal(page.url(), `${origin}/`, "the token has left the address");
  const policy = (await fetch(origin)).headers.get("content-security-policy");
  assert.match(policy ?? "", /^default-src 'none'; script-src 'self';/);
  const authorization = `Bearer ${hash.slice(1)}`;
  /** @type {(path: string, request: RequestInit) => Promise<number>} */
  const status = async (path, request) => (await fetch(`${origin}/api/${path}`, request)).status;
  assert.equal(await status("opening", {}), 401);
  assert.equal(await status("opening", { headers: { authorization } }), 200);
  assert.equal(await status("opening", { headers: { authorization, origin: "http://localhost:1" } }), 403);
  for (const kind of ["samples", "tests"]) {
    assert.equal(await status(`${kind}/sub%2Fname`, { method: "PUT", headers: { authorization }, body: "x" }), 400);
  }
  const stranger = await page.context().newPage();
  await stranger.goto(origin);
  await shows(stranger, "#notices", /Open the whole address/);
});

test("what cannot be opened is refused at the start", (t) => {
  const cwd = folderWith(t);
  for (const [words, message] of /** @type {const} */ ([
    [["-i", "-"], /must be a file/],
    [["-i", "absent.csv"], /absent\.csv: No such file/],
    [["absent/r.epl"], /there is no such folder/],
    [["events.csv"], /needs its own --input/],
    [["a.epl", "b.epl"], /b\.epl|multiple times/],
    [["--serve", "127.0.0.1:1"], /--serve needs --serve-token/],
  ])) {
    const env = { ...process.env, EPL_TOKEN: undefined };
    const { status, stderr } = spawnSync(EPL, ["studio", ...words], { cwd, env, encoding: "utf8", timeout: 10_000 });
    assert.match(stderr, message);
    assert.ok(status === 1 || status === 2);
  }
});
