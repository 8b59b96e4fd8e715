// The tabs over the views. The one that is open outlasts a reload.

import { byId } from "./dom.js";

const NAMES = ["pattern", "model", "events", "live"];

/** @param {string} name */
export function showTab(name) {
  for (const other of NAMES) {
    Object.assign(byId(`${other}-tab`), { ariaSelected: String(other === name), tabIndex: other === name ? 0 : -1 });
    byId(other).hidden = other !== name;
  }
  sessionStorage.setItem("tab", name);
  byId(`${name}-tab`).dispatchEvent(new Event("shown"));
}

export function startTabs() {
  NAMES.forEach((name, at) => {
    const tab = byId(`${name}-tab`);
    tab.onclick = () => showTab(name);
    tab.onkeydown = ({ key }) => {
      if (key !== "ArrowLeft" && key !== "ArrowRight") return;
      const next = NAMES[(at + NAMES.length + (key === "ArrowLeft" ? -1 : 1)) % NAMES.length];
      showTab(next);
      byId(`${next}-tab`).focus();
    };
  });
  showTab(NAMES.find((name) => name === sessionStorage.getItem("tab")) ?? NAMES[0]);
}
