// Starts the parts of the page. They share `state.js`, and reach the server through `api.js`.

import { ask } from "./api.js";
import { startChecking } from "./checking.js";
import { startDetails } from "./details.js";
import { restoreDraft } from "./draft.js";
import { startEditor } from "./editor.js";
import { offerExample } from "./example.js";
import { startLive } from "./live.js";
import { startModel } from "./model.js";
import { guarded } from "./notices.js";
import { startPattern } from "./pattern.js";
import { startReasons } from "./reasons.js";
import { startRunning } from "./running.js";
import { startSamples } from "./samples.js";
import { startSaving } from "./saving.js";
import { startSplitters } from "./splitters.js";
import { update } from "./state.js";
import { startStepForm } from "./step-form.js";
import { startTabs } from "./tabs.js";
import { startTimeline } from "./timeline.js";

await guarded(async () => {
  /** @type {import("./types.js").Opening} */
  const opening = await ask("GET", "opening");
  update({ opening, files: opening.samples });
  restoreDraft();
  startSplitters();
  startEditor();
  startChecking();
  startPattern();
  startStepForm();
  startModel();
  startSamples();
  startRunning();
  startTimeline();
  startDetails();
  startReasons();
  startSaving();
  startLive();
  startTabs();
  offerExample();
  // Until now, what was typed would have been lost.
  document.querySelectorAll("[inert]").forEach((part) => part.removeAttribute("inert"));
})();
