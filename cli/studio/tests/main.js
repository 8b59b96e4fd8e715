// The browser tests, in one process so that they share a browser.

import "./debugging.js";
import "./deploying.js";
import "./editing.js";
import "./limits.js";
