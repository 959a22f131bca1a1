// The list in which runs are chosen.

import * as address from "./address.js";
import { read } from "./api.js";
import { byId, html, setChildren } from "./dom.js";
import { howItEnded } from "./explanations.js";
import { Run } from "./run.js";
import { darkScheme, swatch } from "./run-style.js";

const chosenAtFirst = 4;
const endings = byId("endings", HTMLElement);
const list = byId("run-list", HTMLElement);

export class RunList {
  /** @type {Map<string, {run: Run, box: HTMLInputElement, label: HTMLElement}>} */ #entries = new Map();
  loaded = false;

  /** @param {() => void} onChange */
  constructor(onChange) {
    list.onchange = () => {
      const names = [...this.#entries].filter(([, { box }]) => box.checked).map(([name]) => name);
      const keepsOpenRun = names.includes(address.get("of") ?? "");
      this.#tick(new Set(names));
      address.go({ ...this.inAddress(), ...(keepsOpenRun ? {} : { of: null, group: null, leaf: null }) });
      onChange();
    };
  }

  /** @param {AbortSignal} signal */
  async update(signal) {
    /** @type {{runs: string[]}} */
    const { runs } = await read("v1/runs", {}, signal);
    this.loaded = true;
    this.#entries = new Map(runs.map((name) => [name, this.#entries.get(name) ?? entry(name)]));
    const labels = [...this.#entries.values()].map(({ label }) => label);
    setChildren(list, labels);
  }

  /** Returns the runs that the address names, each with a colour. */
  choose() {
    const named = address.getAll("run");
    const slots = address.getAll("color").map(Number);
    if (slots.length === named.length && new Set(slots).size === slots.length && slots.every(Number.isSafeInteger)) {
      for (const [name, { run }] of slots.length > 0 ? this.#entries : []) run.slot = slots[named.indexOf(name)] ?? -1;
    }
    const ticked = named.length > 0 ? named : [...this.#entries.keys()].slice(0, chosenAtFirst);
    this.#tick(new Set([...ticked, ...address.getAll("of")]));
    return this.#ticked();
  }

  /** Returns the ticked runs and their colours, so that a link shows the same whatever runs come and go. */
  inAddress() {
    const runs = this.#ticked();
    return { run: runs.length > 0 ? runs.map((run) => run.name) : "", color: runs.map((run) => String(run.slot)) };
  }

  /** Says why each of the ticked runs ended. */
  showEndings() {
    const ended = this.#ticked().filter((run) => run.ending);
    const shownFor = JSON.stringify([ended.map((run) => [run.name, run.slot, run.ending]), darkScheme.matches]);
    if (endings.dataset.shownFor === shownFor) return;
    endings.dataset.shownFor = shownFor;
    const lines = ended.map((run) =>
      html("li", { "data-outcome": run.ending?.outcome ?? "" }, swatch(run.slot), `${run.label} ${howItEnded(run)}`),
    );
    setChildren(endings, lines);
  }

  /** Returns what is wrong with the choice, or "". */
  problem() {
    if (this.#entries.size === 0) return "No run has written a step in this folder yet.";
    const named = [...address.getAll("of"), ...address.getAll("run")];
    const missing = named.find((name) => name !== "" && !this.#entries.has(name));
    return missing ? `This folder has no run named ${missing}. Choose one from the list.` : "";
  }

  #ticked() {
    return [...this.#entries.values()].filter(({ box }) => box.checked).map(({ run }) => run);
  }

  /**
   * Ticks just these runs, and gives a free colour to each that has none.
   * @param {Set<string>} names
   */
  #tick(names) {
    const entries = [...this.#entries.values()];
    for (const { run } of entries.filter(({ run }) => !names.has(run.name))) run.slot = -1;
    const taken = new Set(entries.map(({ run }) => run.slot));
    let free = 0;
    for (const { run, box, label } of entries) {
      box.checked = names.has(run.name);
      while (taken.has(free)) free++;
      if (box.checked && run.slot < 0) run.slot = free++;
      label.querySelector(".swatch")?.remove();
      if (box.checked) box.after(swatch(run.slot));
    }
  }
}

/** @param {string} name */
function entry(name) {
  const run = new Run(name);
  const box = html("input", { type: "checkbox" });
  return { run, box, label: html("label", {}, box, run.label) };
}
