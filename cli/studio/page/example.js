// Something to start from, for an empty page.

import { byId } from "./dom.js";
import { replaceText } from "./editor.js";
import { hasSample } from "./running.js";
import { state, update, watch } from "./state.js";

const PROGRAM = `-- Three failed logins or more, and then one that works.
CREATE QUERY guessed
SELECT ok.user, count(failed.user) AS failures
FROM logins failed, logins ok
PARTITION BY user
PATTERN failed^+; ok
WHERE failed.result = 'failed' AND ok.result = 'ok'
  AND count(failed.user) >= 3
WITHIN 30 sec
ORDERED
`;

const EVENTS = `time,user,result
2025-03-03 09:00:02,ann,failed
2025-03-03 09:00:09,ann,failed
2025-03-03 09:00:13,bob,ok
2025-03-03 09:00:17,ann,failed
2025-03-03 09:00:26,ann,ok
2025-03-03 09:00:41,eve,failed
2025-03-03 09:00:47,eve,failed
2025-03-03 09:00:55,eve,ok
`;

export function offerExample() {
  const button = byId("example");
  button.onclick = () => (replaceText(PROGRAM), update({ typed: EVENTS }));
  watch(["text", "typed", "files"], () => (button.hidden = state.text !== "" || hasSample()));
}
