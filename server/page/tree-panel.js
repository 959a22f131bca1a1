// Puts a tree's summary, legend, diagram and reader together, and keeps what is chosen there in the address.

import * as address from "./address.js";
import { Diagram } from "./diagram.js";
import { button, html } from "./dom.js";
import { count, percent } from "./numbers.js";
import { reading } from "./reader.js";
import { legend } from "./shading.js";

/** @import { Tree, TreeNode } from "./tree.js" */

const shades = ["probability", "entropy", "advantage", "none"];
const hint = "Choose a node to read its answer. Compare, or Shift, adds a second. The arrow keys move.";

/** @param {Tree} tree */
function counts({ leaves, generatedTokens, trajectoryTokens }) {
  if (leaves.length === 0) return `${count(generatedTokens, "token")} so far`;
  const paths = `${count(leaves.length, "trajectory", "trajectories")} of ${count(trajectoryTokens, "token")}`;
  const saved = percent(1 - generatedTokens / trajectoryTokens || 0);
  return `${paths}, from ${generatedTokens.toLocaleString("en")} in the tree: ${saved} saved`;
}

export class TreePanel {
  #counts = html("b");
  #summary = html("p", { class: "summary bar" }, this.#counts);
  #shade = html("select", { class: "shade" }, ...shades.map((shade) => html("option", {}, shade)));
  #legend = html("span", { class: "legend bar" });
  #reader = html("section", { class: "reader", "aria-label": "The chosen answers" });
  #atFork = button("Compare at the deciding fork", () => this.#compareAtFork());
  /** @type {TreeNode[]} */ #chosen = [];

  /**
   * @param {Tree} tree
   * @param {() => void} onChoose is called before a choice enters the address
   */
  constructor(tree, onChoose = () => {}) {
    this.tree = tree;
    this.onChoose = onChoose;
    this.diagram = new Diagram(tree, (node, compare) => {
      const kept = compare ? this.#chosen.slice(0, 1) : [];
      this.#choose([...kept, node.descend()]);
    });
    this.#shade.onchange = () => {
      address.set({ shade: this.#shade.value });
      this.#showShade(this.#shade.value);
    };
    this.element = html(
      "div",
      { class: "panel" },
      this.#summary,
      html("div", { class: "bar" }, html("label", {}, "Shade by ", this.#shade), this.#legend, this.#atFork),
      this.diagram.element,
      html("p", { class: "quiet hint" }, hint),
      this.#reader,
    );
    this.restore();
    this.draw();
  }

  /** Shows the nodes that have come. */
  draw() {
    const finished = this.tree.leaves.length > 0;
    this.#counts.textContent = counts(this.tree);
    this.#atFork.hidden = !this.tree.decidingFork;
    this.diagram.draw(finished);
    this.diagram.mark(this.#chosen);
    this.#showShade(this.#shade.value);
  }

  /** Shows the shade and the answers that the address names. */
  restore() {
    this.#showShade(shades.find((shade) => shade === address.get("shade")) ?? shades[0]);
    const named = address.getAll("leaf").flatMap((id) => this.tree.nodes.get(Number(id))?.descend() ?? []);
    this.#read(named.slice(0, 2));
  }

  /** @param {string} text */
  note(text, kind = "quiet") {
    this.#summary.append(html("span", { class: kind }, text));
  }

  /** @param {string} shade */
  #showShade(shade) {
    this.#shade.value = shade;
    this.element.dataset.shade = shade;
    this.#legend.replaceChildren(...legend(this.tree, shade));
  }

  #compareAtFork() {
    const fork = this.tree.decidingFork ?? this.tree.root;
    const children = fork.children.toSorted((a, b) => b.value - a.value);
    this.diagram.reveal(fork);
    this.#choose([children[0].descend(1), children[children.length - 1].descend(-1)]);
  }

  /** @param {TreeNode[]} nodes */
  #choose(nodes) {
    const distinct = [...new Set(nodes)].filter((node) => node.parent);
    this.onChoose();
    address.set({ leaf: distinct.map((node) => String(node.id)) });
    this.#read(distinct);
    this.#reader.scrollIntoView({ block: "nearest" });
  }

  /** @param {TreeNode[]} nodes */
  #read(nodes) {
    this.#chosen = nodes;
    this.diagram.mark(nodes);
    /** @param {TreeNode} closed */
    const close = (closed) => {
      this.#choose(nodes.filter((node) => node !== closed));
      this.diagram.focus(closed);
    };
    this.#reader.replaceChildren(...reading(this.tree, nodes, close));
  }
}
