// A tree of answers, and the credit that its rewards give each node. It knows no elements.

import { greatest } from "./numbers.js";

/**
 * @typedef {object} WireNode
 * @property {number} id above its parent's
 * @property {number | null} parent
 * @property {number[] | null} token_ids
 * @property {string[]} token_strs
 * @property {number[]} logprobs
 * @property {number[]} entropy
 * @property {number[]} response_mask
 */
/** @typedef {{node: number, finish_reason: string, score?: number}} Leaf the end of one trajectory */
/** @typedef {{id: number, text: string, logprob: number, entropy: number, mask: number, advantage: number}} Token */

export class TreeNode {
  /** @type {Token[]} */ tokens;
  depth = 0;
  /** The position of its first token in a trajectory. */ start = 0;
  /** @type {TreeNode[]} */ children = [];
  /** @type {Leaf[]} */ leaves = [];
  /** The trajectories through it. */ paths = 0;
  /** Their mean reward; NaN if they have none. */ value = Number.NaN;

  /**
   * @param {number} id
   * @param {TreeNode | null} parent
   * @param {Token[]} tokens
   */
  constructor(id, parent, tokens) {
    this.id = id;
    this.parent = parent;
    this.tokens = tokens;
    this.depth = parent ? parent.depth + 1 : 0;
    this.start = parent ? parent.start + parent.tokens.length : 0;
  }

  /** Returns the nodes from the prompt's child to this one. */
  path() {
    const nodes = [];
    for (let node = /** @type {TreeNode} */ (this); node.parent; node = node.parent) nodes.push(node);
    return nodes.reverse();
  }

  pathTokens() {
    return this.path().flatMap((node) => node.tokens);
  }

  /** Returns the end of a trajectory through here: by the best children for 1, the worst for -1, else the first. */
  descend(direction = 0) {
    let node = /** @type {TreeNode} */ (this);
    while (node.leaves.length === 0 && node.children.length > 0) {
      node = greatest(node.children, (child) => direction * child.value);
    }
    return node;
  }
}

export class Tree {
  root = new TreeNode(-1, null, []);
  /** @type {Map<number, TreeNode>} */ nodes = new Map();
  /** @type {Leaf[]} */ leaves = [];
  /** @type {TreeNode | null} The fork that explains the most of the rewards' variance. */ decidingFork = null;
  generatedTokens = 0;
  trajectoryTokens = 0;
  lowestReward = 0;
  highestReward = 1;
  largestAdvantage = 0;
  hasTrainersAdvantages = false;

  /**
   * @param {string} prompt
   * @param {{episodes?: boolean, seed?: bigint}} origin with episodes, tokens that were not sampled came between turns
   */
  constructor(prompt, { episodes = false, seed } = {}) {
    this.prompt = prompt;
    this.episodes = episodes;
    this.seed = seed;
  }

  /** @param {WireNode} wire */
  add(wire) {
    const tokens = (wire.token_ids ?? []).map((id, i) => ({
      id,
      text: wire.token_strs[i],
      logprob: wire.logprobs[i],
      entropy: wire.entropy[i],
      mask: wire.response_mask[i],
      advantage: Number.NaN,
    }));
    const parent = this.nodes.get(wire.parent ?? -1) ?? this.root;
    const node = new TreeNode(wire.id, parent, tokens);
    const before = parent.children.findLastIndex((sibling) => sibling.id < node.id);
    parent.children.splice(before + 1, 0, node);
    this.nodes.set(node.id, node);
    this.generatedTokens += tokens.length;
  }

  /**
   * @param {Leaf[]} leaves
   * @param {number[][]} [advantages] the trainer's, by node and token
   */
  finish(leaves, advantages) {
    this.leaves = leaves;
    for (const leaf of leaves) {
      const node = this.nodes.get(leaf.node);
      node?.leaves.push(leaf);
      this.trajectoryTokens += node ? node.start + node.tokens.length : 0;
      this.lowestReward = Math.min(this.lowestReward, leaf.score ?? 0);
      this.highestReward = Math.max(this.highestReward, leaf.score ?? 1);
    }
    this.#setValues();
    this.#setAdvantages(advantages);
  }

  #setValues() {
    let mostExplained = 0;
    for (const node of [this.root, ...this.nodes.values()].reverse()) {
      const ends = node.leaves.map((leaf) => ({ paths: 1, value: leaf.score ?? Number.NaN }));
      for (const { paths, value } of [...ends, ...node.children.filter((child) => child.paths > 0)]) {
        // A running mean of equal values is exactly that value, so rounding makes no fork decide.
        const before = node.paths === 0 ? value : node.value;
        node.paths += paths;
        node.value = before + ((value - before) * paths) / node.paths;
      }
      const explained = node.children.reduce((sum, child) => sum + child.paths * (child.value - node.value) ** 2, 0);
      if (node.children.length > 1 && explained > 0 && explained >= mostExplained) {
        mostExplained = explained;
        this.decidingFork = node;
      }
    }
  }

  /** @param {number[][]} [advantages] */
  #setAdvantages(advantages) {
    this.hasTrainersAdvantages = advantages !== undefined;
    for (const node of this.nodes.values()) {
      node.tokens.forEach((token, i) => {
        token.advantage = advantages?.[node.id][i] ?? (node.value - this.root.value) * token.mask;
        this.largestAdvantage = Math.max(this.largestAdvantage, Math.abs(token.advantage) || 0);
      });
    }
  }
}
