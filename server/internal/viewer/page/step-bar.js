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
  /** @type {number | null} */ #namedStep = null;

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
   * There is no run if the named one is gone.
   * @param {Run[]} runs
   */
  show(runs) {
    const named = address.get("of");
    const byDefault = runs.find(({ treeSteps }) => treeSteps.length > 0) ?? runs.at(0);
    const run = named === null ? byDefault : runs.find(({ name }) => name === named);
    const steps = run?.steps ?? [];
    const namedStep = address.getNumber("step");
    const step = namedStep ?? run?.treeSteps.at(-1) ?? steps.at(-1) ?? 0;
    const names = JSON.stringify(runs.map(({ name }) => name));
    if (names !== this.#names) {
      const options = runs.map(({ name, label }) => html("option", { value: name }, label));
      setChildren(runField, options);
    }
    if (runField.value !== run?.name) runField.value = run?.name ?? "";
    latest.ariaPressed = String(namedStep === null);
    // A run's next step leaves the controls alone while one is in use. Only a new address moves them then.
    const inUse = number.matches(":focus") || slider.matches(":focus");
    const moved = namedStep !== this.#namedStep;
    this.#names = names;
    this.#namedStep = namedStep;
    if (moved || !inUse) {
      this.#steps = steps;
      number.valueAsNumber = step;
      slider.max = String(steps.length - 1);
      slider.valueAsNumber = nearest(steps, step);
      slider.ariaValueText = `step ${step}`;
    }
    return { run, step };
  }
}
