// Colours tokens and rewards, and says what the colours mean.

import { html } from "./dom.js";
import { figure, mean, percent, signed, sum } from "./numbers.js";

/** @import { Token, Tree } from "./tree.js" */

const darkestEntropy = 4; // in nats

/**
 * Returns a token with all its shades. The style sheet picks one, so a change of shade redraws nothing.
 * A character of several tokens has the product of their probabilities, and the sum of their entropies.
 * @param {Token[]} tokens one, or those of a character
 * @param {Tree} tree
 */
export function shadedText(tokens, tree) {
  const probability = Math.exp(sum(tokens.map((token) => token.logprob)));
  const entropy = sum(tokens.map((token) => token.entropy));
  const advantage = mean(tokens.map((token) => token.advantage));
  const ids = `${tokens.length > 1 ? "ids" : "id"} ${tokens.map((token) => token.id).join(" ")}`;
  const credit = Number.isNaN(advantage) ? "" : `, advantage ${signed(advantage)}`;
  const title = `${ids}, probability ${figure(probability)}, entropy ${figure(entropy)}${credit}`;
  const element = html("span", { class: "token", title }, tokens[tokens.length - 1].text);
  if (advantage < 0) element.classList.add("blamed");
  if (tokens.some((token) => tree.decidingFork?.tokens.has(token))) element.classList.add("parting");
  element.style.setProperty("--probability", percent((1 - probability) ** 2));
  element.style.setProperty("--entropy", percent(Math.min(1, entropy / darkestEntropy)));
  element.style.setProperty("--advantage", percent(Math.abs(advantage) / tree.largestAdvantage || 0));
  return element;
}

/**
 * Returns a reward or a value, with a bar whose length and colour give its place on a scale.
 * @param {string} label
 * @param {number} value
 * @param {{lowestReward: number, highestReward: number}} scale
 */
export function gauge(label, value, { lowestReward, highestReward }) {
  const element = html("span", { class: "gauge", title: String(value) }, `${label} ${figure(value)}`.trim());
  element.style.setProperty("--place", percent((value - lowestReward) / (highestReward - lowestReward)));
  return element;
}

/**
 * @param {string} kind
 * @param {string} low
 * @param {string} high
 */
const ramp = (kind, low, high) => html("span", { class: "scale" }, low, html("i", { class: `ramp ${kind}` }), high);

/** @param {Tree} tree */
function advantageScale(tree) {
  if (Number.isNaN(tree.root.value)) return ["advantages need a reward, and a finished tree"];
  if (tree.largestAdvantage === 0) return ["every advantage is 0"];
  return [
    ramp("of-advantage", signed(-tree.largestAdvantage), signed(tree.largestAdvantage)),
    tree.hasTrainersAdvantages ? "the trainer's advantage" : "a node's mean reward minus the prompt's",
  ];
}

/**
 * @param {Tree} tree
 * @param {string} shade
 */
export function legend(tree, shade) {
  /** @type {(Node | string)[]} */
  const entries = [];
  if (shade === "probability") entries.push(ramp("of-doubt", "probability 1", "0"));
  if (shade === "entropy") entries.push(ramp("of-doubt", "0", `${darkestEntropy} nats`));
  if (shade === "advantage") entries.push(...advantageScale(tree));
  if (!Number.isNaN(tree.root.value)) {
    entries.push(ramp("of-reward", `reward ${figure(tree.lowestReward)}`, figure(tree.highestReward)));
  }
  const roles = tree.episodes ? { call: "tool call", result: "result" } : { forced: "forced" };
  for (const [role, label] of Object.entries(roles)) entries.push(html("span", { class: role }, label));
  return entries.map((entry) => html("span", {}, entry));
}
