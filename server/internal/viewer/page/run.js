// A training run's metrics and config, kept up to date. It does not touch the DOM.

import { read, readTagged } from "./api.js";

/** @import { Asking } from "./api.js" */

/** @typedef {Record<string, (number | null)[]>} Columns each has an entry for each of the column "step" */
/** @typedef {{x: number[], y: (number | null)[], steps: number[]}} Points y is null where it was not finite */
/** @typedef {{outcome: string, step: number, reason?: string}} Ending */

/** @type {Record<string, string>} An axis other than the steps is the running sum of a metric. */
export const summed = { seconds: "timing_s/step", tokens: "perf/generated_tokens" };

export const signalMetrics = ["groups/sampled", "groups/no_signal", "groups/no_signal_ratio"];

export class Run {
  /** @type {Columns} */ columns = { step: [] };
  /** @type {Set<string>} Of all its metrics, with a column or not. */ metricNames = new Set();
  /** @type {number[]} */ treeSteps = [];
  /** @type {Record<string, string>} */ config = {};
  /** It rises whenever the columns change. */ version = 0;
  /** @type {Ending | undefined} */ ending;
  /** Its place among the colours, while it is chosen. */ slot = -1;
  /** @type {string | null} */ #pattern = null;
  /** @type {Record<string, number[]>} The steps at which a metric was not finite. */ #nulls = {};
  /** It changes whenever the run's metrics or its config are written. */ #tag = "";
  /** @type {string | null} */ #configTag = null;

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
   * @param {Asking} asking
   */
  async update(pattern, { poll, signal }) {
    if (poll || pattern !== this.#pattern) await this.#updateColumns(pattern, signal);
    if (this.#configTag === this.#tag) return;
    this.config = await read("v1/runs/config", { run: this.name }, signal);
    this.#configTag = this.#tag;
  }

  /**
   * @param {string} pattern
   * @param {AbortSignal} signal
   */
  async #updateColumns(pattern, signal) {
    const always = [...Object.values(summed), ...signalMetrics];
    const query = { run: this.name, columns: [pattern, ...always.map((name) => `^${name}$`)].join("|") };
    const last = pattern === this.#pattern ? this.steps.at(-1) : undefined;
    let { value: history, tag } = await readTagged("v1/runs/metrics", { ...query, after: (last ?? 0) - 1 }, signal);
    // The last row is fetched again. If it differs, or the files changed without a new row, they were rewritten.
    const repeated = last === undefined ? 0 : this.steps.length - this.steps.indexOf(last);
    const grown = history.columns.step.length > repeated;
    if (repeated === 0 || !this.#endsAs(history.columns, repeated) || (!grown && tag !== this.#tag)) {
      if (repeated > 0) ({ value: history, tag } = await readTagged("v1/runs/metrics", query, signal));
      this.columns = history.columns;
      this.#nulls = history.nulls ?? {};
      this.metricNames.clear();
      this.version++;
    } else if (grown) {
      this.#append(history.columns, repeated);
      for (const name in history.nulls) this.#nulls[name] = (this.#nulls[name] ?? []).concat(history.nulls[name]);
      this.version++;
    }
    this.#pattern = pattern;
    this.#tag = tag;
    this.ending = history.ending;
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

  /**
   * @param {string} metric
   * @param {number | null} step
   */
  valueAt(metric, step) {
    return this.columns[metric]?.[this.steps.lastIndexOf(step ?? Number.NaN)] ?? null;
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
    const nulls = new Set(this.#nulls[metric]);
    let sum = 0;
    this.columns[metric]?.forEach((value, i) => {
      sum += amounts?.[i] ?? 0;
      if (value === null && !nulls.has(steps[i])) return;
      points.x.push(amounts ? sum : steps[i]);
      points.y.push(value);
      points.steps.push(steps[i]);
    });
    return points;
  }
}
