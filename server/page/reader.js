// Shows a whole trajectory, or two side by side from where they part.

import { endings } from "./card.js";
import { copyButton } from "./clipboard.js";
import { button, html, whenSeen } from "./dom.js";
import { count, jsonWithSeed } from "./numbers.js";
import { Passage, textOf } from "./passage.js";

/** @import { Tree, TreeNode } from "./tree.js" */

/**
 * @param {TreeNode} node
 * @param {Passage} passage
 */
function asJSON(node, { tree, tokens, parts }) {
  const fields = {
    prompt: tree.prompt,
    text: textOf(tokens),
    reward: node.leaves[0]?.score ?? null,
    finish_reason: node.leaves[0]?.finish_reason ?? null,
    parts: parts.map(({ role, start, end }) => ({ role, text: textOf(tokens.slice(start, end)) })),
    node_ids: node.path().map(({ id }) => id),
    token_ids: tokens.map((token) => token.id),
    token_strs: tokens.map((token) => token.text),
    logprobs: tokens.map((token) => token.logprob),
    entropy: tokens.map((token) => token.entropy),
    response_mask: tokens.map((token) => token.mask),
  };
  return jsonWithSeed(fields, tree.seed);
}

/**
 * @param {TreeNode} node
 * @param {Passage} passage
 * @param {number} from
 * @param {(node: TreeNode) => void} onClose
 */
function column(node, passage, from, onClose) {
  const ended = node.leaves.length > 0 ? endings(passage.tree, node) : [html("b", {}, "unfinished")];
  const heading = html(
    "div",
    { class: "bar" },
    ...ended,
    html("span", { class: "quiet" }, count(passage.tokens.length, "token")),
    copyButton("Copy text", () => textOf(passage.tokens)),
    copyButton("Copy JSON", () => asJSON(node, passage)),
    button("Close", () => onClose(node)),
  );
  return html("article", {}, heading, html("div", { class: "text", tabindex: 0 }, passage.slice(from)));
}

/**
 * @param {Passage} first
 * @param {Passage} second
 */
function sharedLength(first, second) {
  const differs = first.tokens.findIndex((token, i) => token.id !== second.tokens[i]?.id);
  return differs < 0 ? first.tokens.length : differs;
}

/**
 * @param {Tree} tree
 * @param {TreeNode[]} chosen the last nodes of no, one or two paths
 * @param {(node: TreeNode) => void} onClose
 */
export function reading(tree, chosen, onClose) {
  if (chosen.length === 0) return [];
  const passages = chosen.map((node) => new Passage(tree, node));
  const prompt = html("details", {}, html("summary", {}, "Prompt"), html("div", { class: "text" }, tree.prompt));
  /** @type {HTMLElement[]} */
  const above = [prompt];
  const shared = chosen.length === 2 ? sharedLength(passages[0], passages[1]) : 0;
  if (chosen.length === 2) {
    const where = shared > 0 ? `after ${count(shared, "shared token")}` : "at their first token";
    above.push(html("h3", {}, `They part ${where}`));
  }
  if (shared > 0) {
    const text = html("div", { class: "text shared", tabindex: 0 }, passages[0].slice(0, shared));
    whenSeen(text, () => text.scrollTo(0, text.scrollHeight));
    above.push(text);
  }
  const columns = chosen.map((node, i) => column(node, passages[i], shared, onClose));
  return [...above, html("div", { class: "columns" }, ...columns)];
}
