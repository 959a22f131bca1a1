// Finds the text that was searched for, in any letter case.

import { html } from "./dom.js";

/** @import { Token } from "./tree.js" */

/**
 * Returns a regular expression that matches just this text.
 * @param {string} text
 */
export const literal = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** @param {string} search */
const patternOf = (search) => new RegExp(`(${literal(search)})`, "giu");

/**
 * Says of each token whether it holds any of a match.
 * @param {Token[]} tokens
 * @param {RegExp} pattern a global one
 */
export function inMatches(tokens, pattern) {
  const text = tokens.map((token) => token.text).join("");
  const found = [...text.matchAll(pattern)];
  let next = 0;
  let offset = 0;
  return tokens.map(({ text }) => {
    while (next < found.length && found[next].index + found[next][0].length <= offset) next++;
    offset += text.length;
    return next < found.length && found[next].index < offset;
  });
}

/**
 * @param {Token[]} tokens
 * @param {string} search
 */
export const inHits = (tokens, search) => (search ? inMatches(tokens, patternOf(search)) : tokens.map(() => false));

/**
 * Returns a text in pieces, with each hit marked.
 * @param {string} text
 * @param {string} search
 */
export function marked(text, search) {
  if (!search) return [text];
  return text.split(patternOf(search)).map((piece, i) => (i % 2 ? html("mark", {}, piece) : piece));
}
