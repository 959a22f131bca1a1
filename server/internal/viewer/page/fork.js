// Finds a tree's deciding fork. It goes by tokens and not by nodes, since siblings may begin alike, or be equal.

import { greatest, withoutRounding } from "./numbers.js";

/** @import { Token, Tree, TreeNode } from "./tree.js" */

/** @typedef {{paths: number, value: number}} Share some trajectories, and their mean reward */
/**
 * A Branch is the trajectories that have the same token at a position, or that end there.
 * @typedef {Share & {nodes: TreeNode[], ends: boolean}} Branch
 */
/**
 * @typedef {object} Fork
 * @property {TreeNode | null} after the node at whose end all the branches begin, if there is one
 * @property {Set<TreeNode>} nodes those that hold the branches' first tokens
 * @property {Set<Token>} tokens those tokens
 * @property {TreeNode} best the end of a trajectory of the best branch
 * @property {TreeNode} worst likewise
 */

/** @param {Share[]} shares */
export function pooled(shares) {
  const whole = { paths: 0, value: Number.NaN };
  for (const { paths, value } of shares.filter((share) => share.paths > 0)) {
    // A running mean of equal values is exactly that value.
    const before = whole.paths === 0 ? value : whole.value;
    whole.paths += paths;
    whole.value = before + ((value - before) * paths) / whole.paths;
  }
  return whole;
}

/** @param {TreeNode} node */
export const endsAt = (node) => node.leaves.map((leaf) => ({ paths: 1, value: leaf.score ?? Number.NaN }));

/**
 * @param {TreeNode[]} alike nodes whose paths have the same tokens before the position
 * @param {number} position
 * @returns {Branch[]}
 */
function branchesAt(alike, position) {
  const reached = [...alike];
  for (const node of reached) {
    if (node.end === position) reached.push(...node.children);
  }
  const ending = reached.filter((node) => node.end === position && node.leaves.length > 0);
  const going = reached.filter((node) => node.end > position && node.paths > 0);
  const byToken = Map.groupBy(going, (node) => node.tokens[position - node.start].id);
  return [
    ...[...byToken.values()].map((nodes) => ({ nodes, ends: false, ...pooled(nodes) })),
    ...(ending.length > 0 ? [{ nodes: ending, ends: true, ...pooled(ending.flatMap(endsAt)) }] : []),
  ];
}

/**
 * Returns the place where tokens differ that explains the most of the rewards' variance, or null.
 * @param {Tree} tree one that has its values
 */
export function decidingFork(tree) {
  /** @type {{explained: number, position: number, branches: Branch[]}} */
  let most = { explained: 0, position: 0, branches: [] };
  const waiting = [{ alike: [tree.root], position: 0 }];
  for (const { alike, position } of waiting) {
    const branches = branchesAt(alike, position);
    const whole = pooled(branches);
    let explained = 0;
    for (const { nodes, ends, paths, value } of branches) {
      explained += paths * withoutRounding(value - whole.value, tree.rewardSize) ** 2;
      if (!ends) waiting.push({ alike: nodes, position: nodes.length === 1 ? nodes[0].end : position + 1 });
    }
    if (explained > most.explained) most = { explained, position, branches };
  }
  return most.explained > 0 ? forkOf(most.branches, most.position) : null;
}

/**
 * @param {Branch[]} branches
 * @param {number} position
 * @returns {Fork}
 */
function forkOf(branches, position) {
  const nodes = branches.flatMap((branch) => branch.nodes);
  const { parent } = nodes[0];
  /** @param {number} direction */
  const farthest = (direction) => {
    const branch = greatest(branches, ({ value }) => direction * value);
    return greatest(branch.nodes, ({ value }) => direction * value).descend(direction);
  };
  return {
    after: nodes.every((node) => node.parent === parent && node.start === position) ? parent : null,
    nodes: new Set(nodes),
    tokens: new Set(nodes.flatMap((node) => node.tokens[position - node.start] ?? [])),
    best: farthest(1),
    worst: farthest(-1),
  };
}
