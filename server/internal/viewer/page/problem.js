// The line that says what went wrong.

import { byId, setText } from "./dom.js";

const line = byId("problem", HTMLElement);

/** @param {unknown} error */
export function complain(error) {
  setText(line, error instanceof Error ? error.message : String(error));
  line.hidden = false;
}

export function clearProblem() {
  line.hidden = true;
  line.textContent = "";
}
