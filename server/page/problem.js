// The line that says what went wrong.

import { byId } from "./dom.js";

const line = byId("problem", HTMLElement);

/** @param {unknown} error */
export function complain(error) {
  const message = error instanceof Error ? error.message : String(error);
  if (line.textContent !== message) line.textContent = message; // or a screen reader would repeat it at each poll
  line.hidden = false;
}

export function clearProblem() {
  line.hidden = true;
  line.textContent = "";
}
