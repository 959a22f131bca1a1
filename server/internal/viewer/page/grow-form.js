// The form that asks for a tree: its request, its place in the address, and its mistakes.

import * as address from "./address.js";
import { Refusal } from "./api.js";
import { byId } from "./dom.js";
import { jsonWithSeed } from "./numbers.js";
import { complain } from "./problem.js";

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Field */

export const form = byId("grow-form", HTMLFormElement);
const fields = /** @type {Field[]} */ ([...form.querySelectorAll("[name]")]);
const named = Object.fromEntries(fields.map((field) => [field.name, field]));
const chat = byId("chat", HTMLInputElement);

/** Turns off the fields that the growth rule does not read, and says when the truth is unused. */
function showWhatCounts() {
  for (const field of fields) {
    const rules = field.dataset.rules?.split(" ");
    field.disabled = rules !== undefined && named.growth.value !== "" && !rules.includes(named.growth.value);
  }
  byId("truth-unused", HTMLElement).hidden = named.ground_truth.value === "" || named.reward.value !== "";
}
form.oninput = ({ target }) => {
  fields.find((field) => field === target)?.setCustomValidity("");
  showWhatCounts();
};

const names = [...fields.map(({ name }) => name), "chat"];

/** Returns a key for the tree that the address asks for. */
export const formInAddress = () => JSON.stringify(names.map(address.get));

/** Fills the form from the address, if that asks for another tree than before. Reports whether it does. */
export function restoreForm() {
  if (form.dataset.inAddress === formInAddress()) return false;
  form.dataset.inAddress = formInAddress();
  form.reset();
  for (const field of fields) {
    const wanted = address.get(field.name) ?? field.value;
    field.value = wanted;
    field.ariaInvalid = null;
    // A list or a number field drops a value that it cannot hold, and the server's default would take its place.
    const dropped = wanted !== "" && field.value === "";
    field.setCustomValidity(dropped ? `the link asks for "${wanted}", which is not offered; choose another` : "");
    if (dropped) blame(new Refusal(field.validationMessage, { param: field.name }));
  }
  if (address.get("chat") !== null) chat.checked = address.get("chat") === "true";
  showWhatCounts();
  return true;
}

/**
 * Puts a form's values in the address, and returns their key. What was chosen in another tree is dropped.
 * @param {Record<string, string>} values
 */
function remember(values) {
  const key = JSON.stringify(names.map((name) => values[name]));
  if (key !== form.dataset.inAddress) address.go({ ...values, leaf: null }, "grow");
  form.dataset.inAddress = key;
  return key;
}

/** The page draws a missing seed itself, so that a tree has one however early it stops. */
function readSeed() {
  const text = named.seed.value.trim();
  if (text === "") return crypto.getRandomValues(new BigUint64Array(1))[0] >> 11n;
  if (/^-?\d+$/.test(text) && BigInt.asIntN(64, BigInt(text)) === BigInt(text)) return BigInt(text);
  const limit = 2n ** 63n;
  throw new Refusal(`use a whole number from ${-limit} to ${limit - 1n}, or leave it empty`, { param: "seed" });
}

/** Returns the request and a function that puts it in the address, or throws a Refusal. */
export function readForm() {
  for (const field of fields) field.ariaInvalid = null;
  const invalid = fields.find((field) => !field.checkValidity());
  if (invalid) throw new Refusal(invalid.validationMessage, { param: invalid.name });
  const given = fields.filter((field) => !field.disabled && field.value !== "" && field !== named.seed);
  const { prompt, ground_truth, ...options } = Object.fromEntries(
    given.map(({ name, type, value }) => [name, type === "number" ? Number(value) : value]),
  );
  const request = {
    ...options,
    ...(options.reward ? { ground_truth } : {}),
    ...(chat.checked ? { messages: [{ role: "user", content: prompt }] } : { prompt }),
    stream: true,
    stream_tokens: true,
    return_token_strs: true,
  };
  const seed = readSeed();
  const typed = Object.fromEntries(fields.map((field) => [field.name, field.value]));
  const values = { ...typed, seed: String(seed), chat: String(chat.checked) };
  return { prompt: named.prompt.value, seed, body: jsonWithSeed(request, seed), remember: () => remember(values) };
}

/**
 * Shows an error, under the label of the field at fault if there is one.
 * @param {unknown} error
 */
export function blame(error) {
  const param = error instanceof Refusal ? error.param : null;
  const field = fields.find(({ name }) => name === (param === "messages" ? "prompt" : param));
  if (!field || !(error instanceof Error)) return complain(error);
  field.ariaInvalid = "true";
  field.focus();
  complain(`${field.labels?.[0].firstChild?.textContent?.trim()}: ${error.message}`);
}
