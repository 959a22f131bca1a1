// Shows one node of a tree.

import { html } from "./dom.js";
import { count, signed } from "./numbers.js";
import { textOf } from "./passage.js";
import { gauge } from "./shading.js";

/** @import { Passage } from "./passage.js" */
/** @import { Tree, TreeNode } from "./tree.js" */

// A long node shows its start, where it parts from its siblings, and its end, where an answer would be.
const firstTokens = 48;
const lastTokens = 16;
const promptLetters = 200;

/**
 * Returns a line for each way in which trajectories end at a node.
 * @param {Tree} tree
 * @param {TreeNode} node
 */
export function endings(tree, node) {
  /** @type {Map<string, typeof node.leaves>} */
  const alike = new Map();
  for (const leaf of node.leaves) {
    const key = `${leaf.finish_reason} ${leaf.score}`;
    if (!alike.has(key)) alike.set(key, []);
    alike.get(key)?.push(leaf);
  }
  return [...alike.values()].map((leaves) => {
    const { finish_reason, score } = leaves[0];
    return html(
      "div",
      { class: "leaf", "data-reason": finish_reason },
      score === undefined ? "" : gauge("reward", score, tree),
      html("span", { class: "reason" }, finish_reason),
      leaves.length > 1 ? html("span", {}, `× ${leaves.length}`) : "",
    );
  });
}

/**
 * @param {Tree} tree
 * @param {TreeNode} node
 */
function credit(tree, node) {
  const line = html("div", { class: "credit" });
  if (Number.isNaN(node.value)) return line;
  if (node.children.length > 0) line.append(gauge("value", node.value, tree));
  const change = node.value - (node.parent ?? node).value;
  if (change !== 0) {
    const attributes = { class: change > 0 ? "gain" : "loss", title: "its value less its parent's" };
    line.append(html("span", attributes, signed(change)));
  }
  if (node === tree.decidingFork) line.append(html("b", {}, "deciding fork"));
  return line;
}

/**
 * @param {TreeNode} node
 * @param {Passage} passage
 */
function excerpt(node, passage) {
  const { start, tokens } = node;
  const end = start + tokens.length;
  const left = tokens.length - firstTokens - lastTokens;
  if (left < lastTokens) return [passage.slice(start, end)];
  const gap = html("span", { class: "gap" }, count(left, "more token"));
  return [passage.slice(start, start + firstTokens), gap, passage.slice(end - lastTokens, end)];
}

/**
 * @param {Tree} tree
 * @param {TreeNode} node
 * @param {Passage} passage of a path through the node
 */
export function card(tree, node, passage) {
  const text = html("div", { class: "text" });
  const attributes = {
    class: "node",
    role: "treeitem",
    tabindex: -1,
    "aria-level": node.depth + 1,
    "data-id": node.id,
  };
  const element = html("div", attributes, credit(tree, node), text, ...endings(tree, node));
  if (node.parent) {
    text.append(...excerpt(node, passage));
    text.classList.toggle("unspelled", textOf(node.tokens) === "");
  } else {
    const letters = [...tree.prompt];
    text.append(letters.length > promptLetters ? `…${letters.slice(-promptLetters).join("")}` : tree.prompt);
    element.classList.add("prompt");
  }
  if (node.parent && node.parent === tree.decidingFork) element.classList.add("decided");
  const compare = html("button", { type: "button", class: "compare", tabindex: -1 }, "compare");
  element.querySelector(".leaf")?.append(compare);
  return element;
}
