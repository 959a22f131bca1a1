// A training run's metrics and config, kept up to date. It knows no elements.

import { read } from "./api.js";

/** @typedef {Record<string, (number | null)[]>} Columns each has an entry for each of the column "step" */
/** @typedef {{x: number[], y: number[], steps: number[]}} Points */

/** @type {Record<string, string>} An axis other than the steps is the running sum of a metric. */
export const summed = { seconds: "timing_s/step", tokens: "perf/generated_tokens" };

export class Run {
  /** @type {Columns} */ columns = { step: [] };
  /** @type {Set<string>} Of all its metrics, with a column or not. */ metricNames = new Set();
  /** @type {number[]} */ treeSteps = [];
  /** @type {Record<string, string>} */ config = {};
  /** It rises whenever the columns change. */ version = 0;
  /** It rises when the run goes back to a checkpoint, and so may write its steps anew. */ rewinds = 0;
  /** Its place among the colours, while it is chosen. */ slot = -1;
  /** @type {string | null} */ #pattern = null;
  #configVersion = 0;

  /** @param {string} name */
  constructor(name) {
    this.name = name;
    this.label = name === "." ? "this run" : name;
  }

  get steps() {
    return /** @type {number[]} */ (this.columns.step);
  }

  /**
   * @param {string} pattern a regular expression for the metrics that are wanted
   * @param {boolean} poll whether to look for new steps
   */
  async update(pattern, poll) {
    await this.#updateColumns(pattern, poll);
    if (this.#configVersion === this.version) return;
    this.config = await read("v1/runs/config", { run: this.name });
    this.#configVersion = this.version;
  }

  /**
   * @param {string} pattern
   * @param {boolean} poll
   */
  async #updateColumns(pattern, poll) {
    const columns = [pattern, ...Object.values(summed).map((name) => `^${name}$`)].join("|");
    const known = pattern === this.#pattern;
    if (known && !poll) return;
    // The last row comes again. If it has changed, the run has gone back to a checkpoint.
    const last = known ? this.steps.at(-1) : undefined;
    let history = await read("v1/runs/metrics", { run: this.name, columns, after: (last ?? 0) - 1 });
    const repeated = last === undefined ? 0 : this.steps.length - this.steps.indexOf(last);
    if (repeated > 0 && this.#endsAs(history.columns, repeated)) {
      if (history.columns.step.length === repeated) return;
      this.#append(history.columns, repeated);
    } else {
      if (repeated > 0) history = await read("v1/runs/metrics", { run: this.name, columns });
      if (repeated > 0) this.rewinds++;
      this.columns = history.columns;
      this.metricNames.clear();
    }
    this.#pattern = pattern;
    this.version++;
    for (const name of history.names ?? []) this.metricNames.add(name);
    // A step's trees are written before its row, so only then are they whole.
    this.treeSteps = history.tree_steps.filter((/** @type {number} */ step) => step <= (this.steps.at(-1) ?? -1));
  }

  /**
   * @param {Columns} more
   * @param {number} repeated
   */
  #endsAs(more, repeated) {
    if (more.step.length < repeated) return false;
    return Object.entries(this.columns).every(([name, own]) => own.at(-1) === (more[name]?.[repeated - 1] ?? null));
  }

  /**
   * @param {Columns} more
   * @param {number} repeated
   */
  #append(more, repeated) {
    const before = this.steps.map(() => null);
    const after = more.step.map(() => null);
    for (const name of Object.keys({ ...this.columns, ...more })) {
      this.columns[name] = [...(this.columns[name] ?? before), ...(more[name] ?? after).slice(repeated)];
    }
  }

  /** @param {string} axis */
  hasAxis(axis) {
    return axis === "steps" || summed[axis] in this.columns;
  }

  /**
   * Returns null if the run has no such step.
   * @param {number | null} step
   * @param {string} axis
   */
  xOf(step, axis) {
    const { x, steps } = this.points("step", axis);
    return x[steps.indexOf(step ?? Number.NaN)] ?? null;
  }

  /**
   * @param {string} metric
   * @param {string} axis
   */
  points(metric, axis) {
    /** @type {Points} */
    const points = { x: [], y: [], steps: [] };
    if (!this.hasAxis(axis)) return points;
    const { steps } = this;
    const amounts = this.columns[summed[axis]];
    let sum = 0;
    this.columns[metric]?.forEach((value, i) => {
      sum += amounts?.[i] ?? 0;
      if (value === null) return;
      points.x.push(amounts ? sum : steps[i]);
      points.y.push(value);
      points.steps.push(steps[i]);
    });
    return points;
  }
}
