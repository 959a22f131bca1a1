// The controls that pick a run and one of its steps.

import * as address from "./address.js";
import { byId, html, setChildren } from "./dom.js";
import { nearest } from "./numbers.js";

/** @import { Run } from "./run.js" */

const runField = byId("step-run", HTMLSelectElement);
const number = byId("step", HTMLInputElement);
const slider = byId("step-slider", HTMLInputElement);
const latest = byId("latest", HTMLButtonElement);

export class StepBar {
  /** @type {number[]} */ #steps = [];
  #names = "";
  #step = Number.NaN;

  /** @param {(run: string, step: number | null) => void} onStep null follows the run's latest step */
  constructor(onStep) {
    byId("step-form", HTMLFormElement).onsubmit = (event) => event.preventDefault();
    runField.onchange = () => onStep(runField.value, address.getNumber("step"));
    latest.onclick = () => onStep(runField.value, null);
    number.onchange = () => number.reportValidity() && onStep(runField.value, number.valueAsNumber);
    slider.oninput = () => {
      number.valueAsNumber = this.#steps[slider.valueAsNumber] ?? 0;
    };
    slider.onchange = () => onStep(runField.value, number.valueAsNumber);
  }

  /**
   * Shows and returns the run and the step that the address names; by default, the latest that has trees.
   * @param {Run[]} runs at least one
   */
  show(runs) {
    const named = runs.find(({ name }) => name === address.get("of"));
    const run = named ?? runs.find(({ treeSteps }) => treeSteps.length > 0) ?? runs[0];
    const step = address.getNumber("step") ?? run.treeSteps.at(-1) ?? run.steps.at(-1) ?? 0;
    const names = JSON.stringify(runs.map(({ name }) => name));
    if (names !== this.#names) {
      const options = runs.map(({ name, label }) => html("option", { value: name }, label));
      setChildren(runField, options);
    }
    runField.value = run.name;
    slider.max = String(run.steps.length - 1);
    // Only a change is written, so that a poll undoes no typing.
    if (step !== this.#step) number.valueAsNumber = step;
    if (step !== this.#step || run.steps !== this.#steps) slider.valueAsNumber = nearest(run.steps, step);
    slider.ariaValueText = `step ${step}`;
    latest.ariaPressed = String(address.getNumber("step") === null);
    this.#names = names;
    this.#steps = run.steps;
    this.#step = step;
    return { run, step };
  }
}
