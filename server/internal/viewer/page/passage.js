// Shows a stretch of a trajectory. Its tokens get their own elements only once they come into view.

import { html, whenSeen } from "./dom.js";
import { partsOf, stretches } from "./roles.js";
import { inHits } from "./search.js";
import { shadedText } from "./shading.js";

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
    this.hits = inHits(this.tokens, tree.search);
  }

  /** Returns the tokens at the positions [from, to). */
  slice(from = 0, to = this.tokens.length) {
    const fragment = new DocumentFragment();
    for (const { role, start, end, turn } of this.parts) {
      if (end <= from || start >= to) continue;
      if (turn && start >= from) fragment.append(html("span", { class: "turn", "data-turn": turn }));
      const element = html("span", { class: role });
      const first = Math.max(start, from);
      for (const own of stretches(this.hits.slice(first, Math.min(end, to)))) {
        const holder = this.hits[first + own.start] ? element.appendChild(html("mark")) : element;
        for (let i = own.start; i < own.end; i += tokensAtOnce) {
          holder.append(this.#piece(first + i, first + Math.min(i + tokensAtOnce, own.end)));
        }
      }
      fragment.append(element);
    }
    return fragment;
  }

  /**
   * @param {number} from
   * @param {number} to
   */
  #piece(from, to) {
    const tokens = this.tokens.slice(from, to);
    const element = html("span", {}, textOf(tokens));
    if (!tokens[0].mask) return element; // they were not drawn, so they have no shade
    whenSeen(element, () => {
      const spelled = [...tokens.keys()].filter((i) => tokens[i].text !== "");
      element.replaceChildren(...spelled.map((i) => shadedText(this.#spelling(from + i), this.tree)));
    });
    return element;
  }

  /**
   * Returns a token, after those that hold the earlier bytes of its first character. They have no text of their own.
   * @param {number} position
   */
  #spelling(position) {
    let first = position;
    while (this.tokens[first - 1]?.text === "" && this.tokens[first - 1].mask) first--;
    return this.tokens.slice(first, position + 1);
  }
}
