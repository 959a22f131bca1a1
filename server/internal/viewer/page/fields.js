// Ties the fields of a form to the values of the same names in the address.

import * as address from "./address.js";

const typingMilliseconds = 200;

/**
 * Writes what is typed or picked into the address, and then calls onChange. Returns the function that reads it back.
 * @param {HTMLFormElement} form
 * @param {(name: string) => void} onChange
 */
export function tieToAddress(form, onChange) {
  const fields = /** @type {(HTMLInputElement | HTMLSelectElement)[]} */ ([...form.querySelectorAll("[name]")]);
  /** @type {Map<Element, number>} The fields whose change has yet to reach the address. */
  const timers = new Map();
  form.onsubmit = (event) => event.preventDefault();
  for (const field of fields) {
    const commit = () => {
      timers.delete(field);
      if (!field.checkValidity() || address.tab() !== "runs") return;
      address.set({ [field.name]: field.value || null });
      onChange(field.name);
    };
    field.onchange = () => field.reportValidity();
    field.oninput = () => {
      clearTimeout(timers.get(field));
      timers.set(field, setTimeout(commit, field instanceof HTMLSelectElement ? 0 : typingMilliseconds));
    };
  }
  return () => {
    for (const field of fields.filter((field) => !timers.has(field) && field.validity.valid)) {
      const value = address.get(field.name) ?? "";
      if (field.value !== value) field.value = value;
      if (field instanceof HTMLSelectElement && field.selectedIndex < 0) field.selectedIndex = 0;
    }
  };
}
