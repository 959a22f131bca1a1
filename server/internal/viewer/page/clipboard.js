// Copies text.

import { button } from "./dom.js";
import { complain } from "./problem.js";

/** @param {string} text */
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that came over plain HTTP from another machine has no Clipboard API, only execCommand.
  /** @param {ClipboardEvent} event */
  const fill = (event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  if (!copied) throw new Error("not copied");
}

/**
 * @param {string} label
 * @param {() => string} text
 */
export function copyButton(label, text) {
  const element = button(label, () =>
    copy(text()).then(
      () => element.classList.add("copied"),
      () => complain("The browser refused to copy. Allow this page the clipboard, or select the text yourself."),
    ),
  );
  element.onblur = () => element.classList.remove("copied");
  return element;
}
