// The list in which runs are chosen.

import * as address from "./address.js";
import { read } from "./api.js";
import { byId, html, setChildren } from "./dom.js";
import { Run } from "./run.js";
import { swatch } from "./run-style.js";

const chosenAtFirst = 4;
const list = byId("run-list", HTMLElement);

export class RunList {
  /** @type {Map<string, {run: Run, box: HTMLInputElement, label: HTMLElement}>} */ #entries = new Map();

  /** @param {() => void} onChange */
  constructor(onChange) {
    list.onchange = () => {
      const names = [...this.#entries].filter(([, { box }]) => box.checked).map(([name]) => name);
      address.set({ run: names.length > 0 ? names : "" });
      onChange();
    };
  }

  async update() {
    /** @type {{runs: string[]}} */
    const { runs } = await read("v1/runs");
    this.#entries = new Map(runs.map((name) => [name, this.#entries.get(name) ?? entry(name)]));
    const labels = [...this.#entries.values()].map(({ label }) => label);
    setChildren(list, labels);
  }

  /** Returns the runs that the address names, each with a colour. */
  choose() {
    const named = address.getAll("run");
    const names = new Set(named.length > 0 ? named : [...this.#entries.keys()].slice(0, chosenAtFirst));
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
    return entries.filter(({ box }) => box.checked).map(({ run }) => run);
  }

  /** Returns what is wrong with the choice, or "". */
  problem() {
    if (this.#entries.size === 0) return "No run has written a step in this folder yet.";
    const missing = address.getAll("run").find((name) => name !== "" && !this.#entries.has(name));
    return missing ? `This folder has no run named ${missing}. Choose one from the list.` : "";
  }
}

/** @param {string} name */
function entry(name) {
  const run = new Run(name);
  const box = html("input", { type: "checkbox" });
  return { run, box, label: html("label", {}, box, run.label) };
}
