// Shows a stretch of a trajectory. Its tokens get their own elements only once they come into view.

import { html, whenSeen } from "./dom.js";
import { partsOf } from "./roles.js";
import { shadedToken } from "./shading.js";

/** @import { Token, Tree, TreeNode } from "./tree.js" */

const tokensAtOnce = 400;

/** @param {Token[]} tokens */
export const textOf = (tokens) => tokens.map((token) => token.text).join("");

/** A Passage is the path to a node, as text. */
export class Passage {
  /**
   * @param {Tree} tree
   * @param {TreeNode} last
   */
  constructor(tree, last) {
    this.tree = tree;
    this.tokens = last.pathTokens();
    this.parts = partsOf(this.tokens, tree.episodes);
  }

  /** Returns the tokens at the positions [from, to). */
  slice(from = 0, to = this.tokens.length) {
    const fragment = new DocumentFragment();
    for (const { role, start, end, turn } of this.parts) {
      if (end <= from || start >= to) continue;
      if (turn && start >= from) fragment.append(html("span", { class: "turn", "data-turn": turn }));
      const element = html("span", { class: role });
      const tokens = this.tokens.slice(Math.max(start, from), Math.min(end, to));
      for (let i = 0; i < tokens.length; i += tokensAtOnce) {
        element.append(this.#piece(tokens.slice(i, i + tokensAtOnce)));
      }
      fragment.append(element);
    }
    return fragment;
  }

  /** @param {Token[]} tokens */
  #piece(tokens) {
    const element = html("span", {}, textOf(tokens));
    if (!tokens[0].mask) return element; // they were not drawn, so they have no shade
    const spelled = tokens.filter((token) => token.text !== "");
    whenSeen(element, () => element.replaceChildren(...spelled.map((token) => shadedToken(token, this.tree))));
    return element;
  }
}
