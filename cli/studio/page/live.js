// Deploys the program to `epl serve`, and follows the rows of a deployed query.

import { ask, lines, Refusal } from "./api.js";
import { Charts } from "./charts.js";
import { byId, counted, h } from "./dom.js";
import { askForName, guarded, latestOnly, tell } from "./notices.js";
import { currentQuery, hasErrors, state, watch } from "./state.js";
import { showTab } from "./tabs.js";

/** @import { Point } from "./types.js" */

const RETRY_AFTER = 2000;
const [choice, status] = [byId("live-query", HTMLSelectElement), byId("live-state")];
const charts = new Charts(byId("charts"));
const followSoon = latestOnly(follow);
let followed = "";

export function startLive() {
  const [{ serve }, button] = [state.opening, byId("deploy", HTMLButtonElement)];
  [byId("no-server").hidden, byId("with-server").hidden] = [serve !== null, serve === null];
  button.onclick = serve ? guarded(deploy) : () => showTab("live");
  watch(["check", "remarks"], () => (button.disabled = !state.check?.description.queries.length || hasErrors()));
  choice.onchange = () => followSoon();
  if (serve) byId("live-tab").addEventListener("shown", guarded(() => listQueries(choice.value)));
}

async function deploy() {
  const { serve, file } = state.opening;
  const usual = (file?.name.replace(/\.[^.]*$/, "") ?? "studio").replace(/[^\w.-]/g, "_");
  const text = `\`${serve}\` will run this program, in place of any that has the same name.`;
  const name = await askForName({ title: "Deploy", text, name: sessionStorage.deployed ?? usual, verb: "Deploy" });
  if (!name) return;
  /** @type {{queries: string[]}} */
  const { queries } = await ask("PUT", `serve/programs/${encodeURIComponent(name)}`, state.text);
  sessionStorage.deployed = name;
  tell(`Deployed \`${name}\`, with ${counted(queries.length, "query", "queries")}.`);
  await listQueries(queries.find((query) => query === currentQuery()?.name) ?? queries[0]);
  showTab("live");
}

/** @param {string} wanted */
async function listQueries(wanted) {
  /** @type {{queries: {name: string}[]}} */
  const { queries } = await ask("GET", "serve/queries");
  choice.replaceChildren(...queries.map(({ name }) => h("option", { value: name, selected: name === wanted }, name)));
  if (choice.value !== followed || !followed) followSoon();
}

/** @param {AbortSignal} signal */
async function follow(signal) {
  if (followed !== choice.value) charts.clear();
  followed = choice.value;
  if (!followed) return void (status.textContent = "Nothing is deployed yet.");
  let [rows, lost, end] = [0, 0, "The server has ended the rows"];
  status.textContent = "Connecting…";
  try {
    /** @type {AsyncGenerator<Point>} */
    const points = lines("GET", `serve/rows/${encodeURIComponent(followed)}`, undefined, signal);
    for await (const { millis, numbers, lost: missed } of points) {
      if (millis !== undefined && numbers) charts.add(millis * 1000, numbers);
      [rows, lost] = [rows + (numbers ? 1 : 0), lost + (missed ?? 0)];
      status.textContent = `${counted(rows, "row")} so far${lost ? `; ${lost} more came too fast to be shown` : ""}`;
    }
  } catch (error) {
    if (signal.aborted) return;
    if (error instanceof Refusal) end = error.message;
  }
  status.textContent = `${end}; trying again…`;
  followSoon(RETRY_AFTER);
}
