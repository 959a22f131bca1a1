// Divides a trajectory by who wrote what.

import { inMatches } from "./search.js";

/** @import { Token } from "./tree.js" */

/** @typedef {"sampled" | "call" | "result" | "forced"} Role */
/** @typedef {{role: Role, start: number, end: number, turn?: number}} Part turn is set on a turn's first part */

// A call stands between tags, or is a turn that opens with Llama's bare object.
const calls = /<tool_call>.*?(?:<\/tool_call>|$)|^\s*(?:<\|python_tag\|>)?\{\s*"name".*"(?:parameters|arguments)".*/gs;

/**
 * Returns the stretches [start, end) over which a list does not change.
 * @param {unknown[]} values
 */
export function stretches(values) {
  const starts = [...values.keys()].filter((i) => i === 0 || values[i] !== values[i - 1]);
  return starts.map((start, i) => ({ start, end: starts[i + 1] ?? values.length }));
}

/**
 * @param {Token[]} tokens of a path from the prompt
 * @param {boolean} episodes
 */
export function partsOf(tokens, episodes) {
  /** @type {Part[]} */
  const parts = [];
  let turn = 0;
  for (const { start, end } of stretches(tokens.map((token) => token.mask))) {
    if (!tokens[start].mask) {
      parts.push({ role: episodes ? "result" : "forced", start, end });
      continue;
    }
    const called = inMatches(tokens.slice(start, end), calls);
    for (const own of stretches(called)) {
      parts.push({
        role: called[own.start] ? "call" : "sampled",
        start: start + own.start,
        end: start + own.end,
        turn: episodes && own.start === 0 ? ++turn : undefined,
      });
    }
  }
  return parts;
}
