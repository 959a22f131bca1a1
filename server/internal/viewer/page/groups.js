// Finds the groups of a step or of a prompt, and opens one's tree.

import * as address from "./address.js";
import { Resource } from "./api.js";
import { byId, html, setText } from "./dom.js";
import { reachOfSearch, signalOf, whyNoGroups, whyNoTree } from "./explanations.js";
import { tieToAddress } from "./fields.js";
import { GroupTable } from "./group-table.js";
import { StepBar } from "./step-bar.js";
import { finishedTree } from "./tree.js";
import { TreePanel } from "./tree-panel.js";

/** @import { Changes } from "./address.js" */
/** @import { Asking } from "./api.js" */
/** @import { Group } from "./group-table.js" */
/** @import { Run } from "./run.js" */

const section = byId("groups", HTMLElement);
const title = byId("group-title", HTMLElement);
const groupCount = byId("group-count", HTMLElement);
const sample = byId("sample", HTMLElement);
const unfollow = byId("unfollow", HTMLButtonElement);

export class Groups {
  /** @type {Resource<Group[]>} */ #list = new Resource("v1/runs/groups");
  /** @type {Resource<any[]>} */ #trees = new Resource("v1/runs/trees");
  /** @type {{panel: TreePanel, text: string, place: Changes} | null} The tree that is shown. */ #open = null;
  /** @type {{of: string, step: number} | null} Whose groups the table lists. */ #listed = null;
  /** @type {"step" | "group" | "address" | null} What the next show brings into view. */ #toReveal = null;

  /**
   * @param {() => void} onChange
   * @param {() => Changes} chosenRuns gives the ticked runs and their colours, as the address holds them
   */
  constructor(onChange, chosenRuns) {
    this.onChange = onChange;
    this.chosenRuns = chosenRuns;
    this.stepBar = new StepBar((of, step) => this.#go({ of, step, group: null, leaf: null }));
    this.restoreFields = tieToAddress(byId("group-form", HTMLFormElement), (name) => {
      if (name === "search") address.set({ group: null, leaf: null });
      onChange();
    });
    this.table = new GroupTable({
      onChange,
      onOpen: ({ step, index }) => {
        this.#toReveal = "group";
        this.#go({ ...this.#listed, step, group: index, leaf: null });
      },
      onFollow: ({ step, index, prompt_key }) => {
        unfollow.hidden = false;
        unfollow.focus();
        this.#go({ ...this.#listed, step, group: index, follow: prompt_key, leaf: null });
      },
    });
    unfollow.onclick = () => {
      byId("step", HTMLElement).focus();
      this.#go({ follow: null });
    };
    // While the user has the focus here, a run's next step does not replace what is shown.
    byId("group-rows", HTMLElement).addEventListener("focusin", () => this.#hold(this.#listed));
    sample.addEventListener("focusin", () => this.#hold(this.#open?.place));
  }

  /**
   * Opens a step, and brings it into view.
   * @param {string} of the run
   * @param {number} step
   */
  openStep(of, step) {
    this.#toReveal = "step";
    this.#go({ of, step, group: null, leaf: null });
  }

  /** Makes the next call of show scroll to what the address names. */
  revealAddress() {
    this.#toReveal = ["step", "group", "leaf", "follow"].some((name) => address.get(name)) ? "address" : null;
  }

  /**
   * @param {Run[]} runs
   * @param {Asking} asking
   */
  async show(runs, asking) {
    section.hidden = runs.length === 0 && address.get("of") === null;
    if (section.hidden) return;
    this.restoreFields();
    const { run, step } = this.stepBar.show(runs);
    const follow = address.get("follow");
    unfollow.hidden = !follow;
    setText(title, follow ? "One prompt across steps" : `Groups of step ${step}`);
    try {
      if (run) await this.#showStep(run, step, follow, asking);
      else this.#showNothing(`The run ${address.get("of")} is gone from this folder. Choose another.`);
    } catch (error) {
      if (!asking.signal.aborted) this.#sayInPlaceOfTree("This step could not be read.");
      throw error;
    }
    this.#reveal();
  }

  /** @param {Changes} changes */
  #go(changes) {
    address.go({ ...this.chosenRuns(), ...changes });
    this.onChange();
  }

  /** @param {Changes | null | undefined} place */
  #hold(place) {
    if (!place || section.ariaBusy === "true") return;
    const followedLatest = address.get("step") === null;
    address.set({ ...this.chosenRuns(), ...place });
    if (followedLatest) this.onChange();
  }

  /**
   * @param {Run} run
   * @param {number} step
   * @param {string | null} follow
   * @param {Asking} asking
   */
  async #showStep(run, step, follow, asking) {
    const groups = await this.#showTable(run, step, follow, asking);
    const ofStep = groups.filter((group) => group.step === step);
    const listed = this.table.listed.filter((group) => group.step === step);
    const named = address.getNumber("group");
    const unnamed = listed.find((group) => group.has_tree) ?? listed[0];
    const open = named === null ? unnamed : ofStep.find((group) => group.index === named);
    this.table.mark(open);
    if (open?.has_tree) await this.#showTree(run, open, asking);
    else if (open) this.#sayInPlaceOfTree(whyNoTree(run, open));
    else if (ofStep.length > 0 && named !== null) this.#sayInPlaceOfTree(`Step ${step} has no group ${named}.`);
    else if (ofStep.length > 0) this.#sayInPlaceOfTree(`No group of step ${step} passes the filters.`);
    else if (follow) this.#sayInPlaceOfTree(`Step ${step} has no group of this prompt.`);
    else this.#sayInPlaceOfTree(whyNoGroups(run, step));
  }

  /**
   * If the server fails, the previous step's groups are cleared, and not left under this step's number.
   * @param {Run} run
   * @param {number} step
   * @param {string | null} follow
   * @param {Asking} asking
   */
  async #showTable(run, step, follow, asking) {
    const search = address.get("search") ?? "";
    const query = { run: run.name, search, ...(follow ? { prompt_key: follow } : { step }) };
    const written = follow ? run.treeSteps.length > 0 : run.treeSteps.includes(step);
    const groups = await (written ? this.#list.get(query, asking) : Promise.resolve([])).catch((error) => {
      if (!asking.signal.aborted) this.#showNothing("");
      throw error;
    });
    asking.signal.throwIfAborted();
    this.#listed = { of: run.name, step };
    this.table.show(groups, search);
    const passed = this.table.listed.length;
    const sentences = [
      signalOf(groups, run, follow ? null : step),
      passed < groups.length ? `The filters leave ${passed}.` : "",
      search && groups.length > 0 ? reachOfSearch(groups) : "",
    ];
    setText(groupCount, sentences.filter(Boolean).join(" "));
    return groups;
  }

  /**
   * @param {Run} run
   * @param {Group} group
   * @param {Asking} asking
   */
  async #showTree(run, { step, index, truth }, asking) {
    const trees = await this.#trees.get({ run: run.name, step, group: index }, asking);
    asking.signal.throwIfAborted();
    const place = { of: run.name, step, group: index };
    if (address.get("leaf")) address.set({ ...this.chosenRuns(), ...place });
    const samePlace = JSON.stringify(place) === JSON.stringify(this.#open?.place);
    if (this.#open && samePlace && this.#open.text === this.#trees.text) return this.#open.panel.restore();
    const [wire] = trees;
    if (!wire) return this.#sayInPlaceOfTree(`The tree of group ${step}:${index} is gone from the run's folder.`);
    const name = `${run.label}, group ${step}:${index}`;
    const tree = finishedTree(wire.prompt, { name, truth, episodes: wire.episodes }, wire);
    const panel = new TreePanel(tree, "runs", () => ({ ...this.chosenRuns(), ...place }));
    if (samePlace) panel.note("rewritten while it was open", "stopped");
    sample.replaceChildren(panel.element);
    this.#open = { panel, text: this.#trees.text, place };
  }

  /** @param {string} text */
  #sayInPlaceOfTree(text) {
    this.#open = null;
    if (sample.textContent !== text) sample.replaceChildren(html("p", { class: "none" }, text));
  }

  /** @param {string} why */
  #showNothing(why) {
    this.#listed = null;
    this.table.show([], "");
    setText(groupCount, "");
    this.#sayInPlaceOfTree(why);
  }

  #reveal() {
    const wanted = this.#toReveal;
    const panel = this.#open?.panel;
    this.#toReveal = null;
    if (!wanted) return;
    this.table.revealMarked();
    if (wanted === "step") title.focus({ preventScroll: true });
    if (wanted === "group") panel?.chooseFirstHit();
    if (panel?.revealChoice()) return;
    if (wanted === "group") sample.scrollIntoView({ block: "nearest" });
    else section.scrollIntoView();
  }
}
