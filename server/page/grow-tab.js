// The tab that grows a tree from a prompt.

import * as address from "./address.js";
import { stream } from "./api.js";
import { byId } from "./dom.js";
import { blame, form, readForm, rememberForm, restoreForm } from "./grow-form.js";
import { clearProblem } from "./problem.js";
import { Tree } from "./tree.js";
import { TreePanel } from "./tree-panel.js";

/** @typedef {{trajectories: {node_ids: number[], finish_reason: string}[], rewards?: {score: number}[]}} WireTree */

const redrawMilliseconds = 150;
const go = byId("go", HTMLButtonElement);
const stop = byId("stop", HTMLButtonElement);
const grown = byId("grown", HTMLElement);

/** @param {WireTree} wire */
function leavesOf({ trajectories, rewards }) {
  return trajectories.map(({ node_ids, finish_reason }, i) => ({
    node: node_ids[node_ids.length - 1],
    finish_reason,
    score: rewards?.[i].score,
  }));
}

/** @param {AbortSignal} signal */
async function grow(signal) {
  const { prompt, seed, body } = readForm();
  rememberForm(seed);
  const tree = new Tree(prompt, { seed });
  const panel = new TreePanel(tree);
  panel.note(`seed ${seed}`);
  grown.replaceChildren(panel.element);
  let drawnNodes = 0;
  const redraws = setInterval(() => {
    if (drawnNodes < tree.nodes.size && tree.leaves.length === 0) panel.draw();
    drawnNodes = tree.nodes.size;
  }, redrawMilliseconds);
  try {
    for await (const event of await stream("v1/tree_rollout", body, signal)) {
      if (event.node) tree.add(event.node);
      if (!event.tree) continue;
      tree.finish(leavesOf(event.tree));
      panel.note(`weights ${event.weight_version}`);
    }
  } finally {
    clearInterval(redraws);
    if (tree.leaves.length === 0) panel.note(signal.aborted ? "stopped" : "broke off", "stopped");
    if (tree.nodes.size === 0 && !signal.aborted) panel.element.remove();
    panel.draw();
    if (address.tab() === "grow") panel.restore();
  }
}

/** @param {boolean} busy */
function setBusy(busy) {
  const [on, off] = busy ? [stop, go] : [go, stop];
  on.disabled = false;
  if (document.activeElement === off) on.focus();
  off.disabled = true;
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const work = new AbortController();
  stop.onclick = () => work.abort();
  clearProblem();
  setBusy(true);
  await grow(work.signal).catch((error) => work.signal.aborted || blame(error));
  setBusy(false);
};

/** A link only fills the form: no other site's page may set this server to work. */
export function showGrowTab() {
  if (!restoreForm()) return;
  stop.click();
  grown.replaceChildren();
}
