// Finds the groups of a step or of a prompt, and opens one's tree.

import * as address from "./address.js";
import { read } from "./api.js";
import { byId, html } from "./dom.js";
import { tieToAddress } from "./fields.js";
import { GroupTable } from "./group-table.js";
import { figure } from "./numbers.js";
import { StepBar } from "./step-bar.js";
import { Tree } from "./tree.js";
import { TreePanel } from "./tree-panel.js";

/** @import { Group } from "./group-table.js" */
/** @import { Run } from "./run.js" */

const section = byId("groups", HTMLElement);
const sample = byId("sample", HTMLElement);
const unfollow = byId("unfollow", HTMLButtonElement);

/** @param {string} text */
const sayInPlaceOfTree = (text) => sample.replaceChildren(html("p", { class: "none" }, text));

export class Groups {
  /** @type {Group[]} */ #groups = [];
  /** @type {TreePanel | null} */ #panel = null;
  #groupsFor = "";
  #treeFor = "";
  #runName = "";

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.onChange = onChange;
    this.stepBar = new StepBar((run, step) => this.openStep(run, step));
    this.restoreFields = tieToAddress(byId("group-form", HTMLFormElement), onChange);
    this.table = new GroupTable({
      onChange,
      onOpen: (group) => {
        this.#pin(group);
        address.set({ leaf: null });
        onChange();
      },
      onFollow: (group) => {
        this.#pin(group);
        address.set({ follow: group.prompt_key, leaf: null });
        unfollow.hidden = false;
        unfollow.focus();
        onChange();
      },
    });
    unfollow.onclick = () => {
      address.set({ follow: null });
      byId("step", HTMLElement).focus();
      onChange();
    };
  }

  /**
   * @param {string} run
   * @param {number | null} step
   */
  openStep(run, step) {
    address.set({ of: run, step, group: null, leaf: null });
    this.onChange();
  }

  /** @param {Run[]} runs */
  async show(runs) {
    section.hidden = runs.length === 0;
    if (runs.length === 0) return;
    this.restoreFields();
    const { run, step } = this.stepBar.show(runs);
    const follow = address.get("follow");
    this.#runName = run.name;
    unfollow.hidden = !follow;
    byId("group-title", HTMLElement).textContent = follow ? "One prompt across steps" : `Groups of step ${step}`;
    await this.#list(run, step, follow);

    const ofStep = this.#groups.filter((group) => group.step === step);
    const named = ofStep.find((group) => group.index === address.getNumber("group"));
    const listed = this.table.listed.filter((group) => group.step === step);
    const open = named ?? listed.find((group) => group.has_tree) ?? listed[0];
    this.table.mark(open);
    if (open?.has_tree) return this.#showTree(run, open);
    this.#treeFor = "";
    if (open) {
      const rewards = `Its rewards are ${open.scores.map(figure).join(", ")}.`;
      sayInPlaceOfTree(`The run kept no tree of group ${step}:${open.index}. ${rewards} Raise trainer.log_trees.`);
    } else if (ofStep.length > 0) {
      sayInPlaceOfTree(`No group of step ${step} passes the filters.`);
    } else if (follow) {
      sayInPlaceOfTree(`Step ${step} has no group of this prompt.`);
    } else {
      sayInPlaceOfTree(`Step ${step} has no trees. A run keeps trainer.log_trees of each step that it trains by RL.`);
    }
  }

  /** Shows the answers that a new address names. */
  restore() {
    this.#panel?.restore();
  }

  /**
   * Keeps a group open while its run goes on.
   * @param {Group} group
   */
  #pin({ step, index }) {
    address.set({ of: this.#runName, step, group: index });
  }

  /**
   * @param {Run} run
   * @param {number} step
   * @param {string | null} follow
   */
  async #list(run, step, follow) {
    const query = {
      run: run.name,
      search: address.get("search") ?? "",
      ...(follow ? { prompt_key: follow } : { step }),
    };
    const written = follow ? run.treeSteps.length : Number(run.treeSteps.includes(step));
    const groupsFor = JSON.stringify([query, run.rewinds, written]);
    if (groupsFor !== this.#groupsFor) {
      this.#groups = written > 0 ? await this.#read("v1/runs/groups", query, true) : [];
      this.#groupsFor = groupsFor;
    }
    this.table.show(this.#groups);
  }

  /**
   * @param {Run} run
   * @param {Group} group
   */
  async #showTree(run, group) {
    const query = { run: run.name, step: group.step, group: group.index };
    const treeFor = JSON.stringify([query, run.rewinds]);
    if (treeFor === this.#treeFor) return;
    const [wire] = await this.#read("v1/runs/trees", query, false);
    const tree = new Tree(wire.prompt, { episodes: wire.episodes });
    for (const node of wire.nodes ?? []) tree.add(node);
    tree.finish(wire.leaves ?? [], wire.advantages);
    this.#panel = new TreePanel(tree, () => this.#pin(group));
    this.#panel.note(`group ${group.step}:${group.index}`);
    if (group.truth) this.#panel.note(`truth ${group.truth}`);
    sample.replaceChildren(this.#panel.element);
    this.#treeFor = treeFor;
  }

  /**
   * Reads from the server. If that fails, nothing of another step stays under this one's number.
   * @param {string} path
   * @param {Record<string, string | number>} query
   * @param {boolean} isList
   */
  async #read(path, query, isList) {
    try {
      return await read(path, query);
    } catch (error) {
      this.#treeFor = "";
      sayInPlaceOfTree("This step could not be read.");
      if (isList) {
        this.#groupsFor = "";
        this.table.show([]);
      }
      throw error;
    }
  }
}
