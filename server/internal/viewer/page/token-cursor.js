// Gives a token's figures without a mouse: to a tap, and to the arrow keys.

import { html } from "./dom.js";

/**
 * Returns the line that shows the figures of the token that was last picked in a text.
 * @param {HTMLElement} text
 */
export function tokenFigures(text) {
  const line = html("p", { class: "figures quiet", role: "status" }, "Tap a token, or press ← or →, for its details.");
  /** @param {Element | null | undefined} token */
  const pick = (token) => {
    if (!(token instanceof HTMLElement)) return;
    text.querySelector(".picked")?.classList.remove("picked");
    token.classList.add("picked");
    token.scrollIntoView({ block: "nearest" });
    line.textContent = `${JSON.stringify(token.textContent)}: ${token.title}`;
  };
  text.onclick = ({ target }) => pick(target instanceof Element ? target.closest(".token") : null);
  text.onkeydown = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const tokens = [...text.querySelectorAll(".token")];
    const at = tokens.findIndex((token) => token.classList.contains("picked"));
    pick(tokens[at < 0 ? 0 : at + move]);
  };
  return line;
}
