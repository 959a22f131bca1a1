// Draws a tree: a row for each leaf, and each node to the right of its parent.
// The rows are not nested, so no tree is too deep, and the browser skips those that are out of view.

import { card } from "./card.js";
import { html, setChildren } from "./dom.js";
import { Passage, textOf } from "./passage.js";

/** @import { Tree, TreeNode } from "./tree.js" */

/**
 * Returns the rows from top to bottom. A row is a node, its first child, that one's first child, and so on.
 * @param {TreeNode} root
 */
function rowsOf(root) {
  /** @type {TreeNode[][]} */
  const rows = [];
  const waiting = [root];
  for (let first = waiting.pop(); first; first = waiting.pop()) {
    const row = [];
    for (let node = first; node; node = node.children[0]) {
      row.push(node);
      for (const later of node.children.slice(1).reverse()) waiting.push(later);
    }
    rows.push(row);
  }
  return rows;
}

export class Diagram {
  element = html("div", { class: "tree", role: "tree", "aria-label": "The tree of answers" });
  /** @type {TreeNode[][]} */ #rows = [];
  /** @type {Map<TreeNode, number>} */ #rowOf = new Map();
  /** @type {Map<TreeNode, HTMLElement>} */ #cards = new Map();
  /** @type {Map<TreeNode, HTMLElement>} By their first nodes. */ #rowElements = new Map();
  /** @type {Map<TreeNode, string>} What each card was drawn for. */ #drawnAs = new Map();
  #longestText = 0;

  /**
   * @param {Tree} tree
   * @param {(node: TreeNode, compare: boolean) => void} onChoose
   */
  constructor(tree, onChoose) {
    this.tree = tree;
    this.tabStop = tree.root;
    this.element.onclick = (event) => {
      const node = this.#nodeAt(event.target);
      if (node) onChoose(node, event.shiftKey || event.target instanceof HTMLButtonElement);
    };
    this.element.addEventListener("focusin", (event) => this.#setTabStop(this.#nodeAt(event.target) ?? this.tabStop));
    this.element.onkeydown = (event) => {
      if (event.altKey || event.ctrlKey || event.metaKey) return;
      const next = this.#neighbour(this.tabStop, event.key);
      if (next) this.#cards.get(next)?.focus();
      else if (event.key === "Enter" || event.key === " ") onChoose(this.tabStop, event.shiftKey);
      else return;
      event.preventDefault();
    };
  }

  /** Draws the nodes that are new or have grown, or on request all of them. */
  draw(anew = false) {
    const hadFocus = this.element.contains(document.activeElement);
    if (anew) this.#drawnAs.clear();
    this.#rows = rowsOf(this.tree.root);
    this.#rowOf = new Map(this.#rows.flatMap((row, index) => row.map((node) => [node, index])));
    const rows = this.#rows.map((row, index) => this.#row(row, index));
    const forks = this.#rows.flat().filter((node) => node.children.length > 1);
    setChildren(this.element, [...rows, ...forks.map((fork) => this.#stem(fork))]);
    this.element.style.setProperty("--letters", String(this.#longestText)); // short segments make narrow columns
    this.#setTabStop(this.tabStop);
    if (hadFocus) this.#cards.get(this.tabStop)?.focus({ preventScroll: true });
  }

  /**
   * Marks the paths to the nodes that are being read.
   * @param {TreeNode[]} chosen
   */
  mark(chosen) {
    const onPaths = new Set(chosen.flatMap((node) => node.path()));
    for (const [node, element] of this.#cards) {
      element.classList.toggle("on-path", onPaths.has(node));
      element.ariaSelected = chosen.includes(node) ? "true" : null;
    }
  }

  /** @param {TreeNode} node */
  reveal(node) {
    this.#cards.get(node)?.scrollIntoView({ block: "nearest", inline: "center" });
  }

  /** @param {TreeNode} node */
  focus(node) {
    this.#cards.get(node)?.focus();
  }

  /**
   * @param {TreeNode[]} nodes
   * @param {number} index
   */
  #row(nodes, index) {
    /** @type {Passage | undefined} */
    let passage;
    const cards = nodes.map((node) => {
      const drawn = this.#cards.get(node);
      const drawnAs = [node.start, node.end, node.depth, node.leaves.length].join();
      if (drawn && drawnAs === this.#drawnAs.get(node)) return drawn;
      this.#drawnAs.set(node, drawnAs);
      passage ??= new Passage(this.tree, nodes[nodes.length - 1]);
      const element = card(this.tree, node, passage);
      this.#cards.set(node, element);
      this.#longestText = Math.max(this.#longestText, textOf(node.tokens).length);
      return element;
    });
    const element = this.#rowElements.get(nodes[0]) ?? html("div", { class: "row", role: "none" });
    this.#rowElements.set(nodes[0], element);
    setChildren(element, cards);
    element.style.gridRow = String(index + 1);
    element.style.setProperty("--depth", String(nodes[0].depth));
    element.style.setProperty("--nodes", String(nodes.length));
    return element;
  }

  /**
   * Returns the line that joins a fork's children.
   * @param {TreeNode} fork
   */
  #stem(fork) {
    const [first, last] = [fork, fork.children[fork.children.length - 1]].map((node) => this.#rowOf.get(node) ?? 0);
    const element = html("div", {
      class: fork === this.tree.decidingFork?.after ? "stem decided" : "stem",
      role: "none",
    });
    element.style.gridRow = `${first + 1} / ${last + 1}`;
    element.style.setProperty("--depth", String(fork.depth + 1));
    return element;
  }

  /** @param {EventTarget | null} target */
  #nodeAt(target) {
    const id = target instanceof Element && target.closest(".node")?.getAttribute("data-id");
    return id ? (this.tree.nodes.get(Number(id)) ?? this.tree.root) : null;
  }

  /** @param {TreeNode} node */
  #setTabStop(node) {
    this.#cards.get(this.tabStop)?.setAttribute("tabindex", "-1");
    this.tabStop = node;
    this.#cards.get(node)?.setAttribute("tabindex", "0");
  }

  /**
   * @param {TreeNode} node
   * @param {string} key
   */
  #neighbour(node, key) {
    const index = this.#rowOf.get(node) ?? 0;
    /** @param {TreeNode[] | undefined} row */
    const across = (row) => (row ? (row.findLast((other) => other.depth <= node.depth) ?? row[0]) : node);
    if (key === "ArrowLeft") return node.parent ?? node;
    if (key === "ArrowRight") return this.#cards.has(node.children[0]) ? node.children[0] : node;
    if (key === "ArrowUp") return across(this.#rows[index - 1]);
    if (key === "ArrowDown") return across(this.#rows[index + 1]);
    if (key === "Home") return this.tree.root;
    if (key === "End") return this.#rows[index].at(-1);
    return undefined;
  }
}
