// The charts of the chosen runs, which share their x axis and their zoom.

import * as address from "./address.js";
import { Chart } from "./chart.js";
import { byId, html, setChildren } from "./dom.js";
import { tieToAddress } from "./fields.js";
import { summed } from "./run.js";
import { darkScheme } from "./run-style.js";
import { literal } from "./search.js";

/** @import { Zoom } from "./chart.js" */
/** @import { Run } from "./run.js" */

// Go and JavaScript must both understand these patterns.
const mainMetrics = [
  "^val-core/",
  "^critic/score/mean$",
  "^groups/no_signal_ratio$",
  "^actor/(entropy|grad_norm)$",
  "^response_length/mean$",
  "^tree/saved_ratio$",
  "^timing_s/step$",
  "^(train|val)/loss$",
].join("|");

const grid = byId("charts", HTMLElement);

function wanted() {
  const typed = address.get("metrics")?.trim() ?? "";
  return typed === "" ? mainMetrics : literal(typed);
}

/** @param {string} metric */
const rank = (metric) => Number(!metric.startsWith("val-core/")) + Number(metric !== "critic/score/mean") / 2;

export class Charts {
  /** @type {Map<string, Chart>} */ #charts = new Map();
  #shownFor = "";

  /**
   * @param {() => void} onChange
   * @param {(run: Run, step: number) => void} onStep
   */
  constructor(onChange, onStep) {
    /** @param {Zoom} zoom */
    const onZoom = (zoom) => {
      const [from, to] = zoom.map((end) => (end === null ? null : Number(end.toPrecision(12))));
      address.set({ from, to });
      onChange();
    };
    this.actions = { onZoom, onStep };
    byId("unzoom", HTMLButtonElement).onclick = () => onZoom([null, null]);
    this.restoreFields = tieToAddress(byId("chart-form", HTMLFormElement), (name) => {
      if (name === "x") address.set({ from: null, to: null });
      onChange();
    });
  }

  /** Returns the server's regular expression for the metrics to show. */
  pattern() {
    return `(?i:${wanted()})`;
  }

  /** @param {Run[]} runs */
  show(runs) {
    this.restoreFields();
    const axis = Object.keys(summed).find((name) => name === address.get("x")) ?? "steps";
    /** @type {Zoom} */
    const zoom = [address.getNumber("from"), address.getNumber("to")];
    const open = runs.find(({ name }) => name === address.get("of"))?.xOf(address.getNumber("step"), axis) ?? null;
    const versions = runs.map((run) => [run.name, run.version, run.slot]);
    const shownFor = JSON.stringify([versions, wanted(), axis, zoom, open, darkScheme.matches]);
    if (shownFor === this.#shownFor) return;
    this.#shownFor = shownFor;

    const matcher = new RegExp(wanted(), "i");
    const plottable = runs.filter((run) => run.hasAxis(axis));
    const metrics = [...new Set(plottable.flatMap((run) => Object.keys(run.columns)))]
      .filter((metric) => metric !== "step" && matcher.test(metric))
      .sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
    const before = this.#charts;
    this.#charts = new Map(metrics.map((metric) => [metric, before.get(metric) ?? new Chart(metric, this.actions)]));
    for (const [metric, chart] of before) {
      if (!this.#charts.has(metric)) chart.destroy();
    }
    const charts = [...this.#charts.values()];
    const figures = charts.map((chart) => chart.element);
    setChildren(grid, figures);
    for (const chart of charts) chart.show({ runs, axis, zoom, open });
    suggestNames(runs);
    byId("chart-note", HTMLElement).textContent = note(runs, axis, zoom, metrics);
  }
}

/** @param {Run[]} runs */
function suggestNames(runs) {
  const names = [...new Set(runs.flatMap((run) => [...run.metricNames]))].sort();
  const options = names.map((value) => html("option", { value }));
  setChildren(byId("metric-names", HTMLElement), options);
}

/**
 * @param {Run[]} runs
 * @param {string} axis
 * @param {Zoom} zoom
 * @param {string[]} metrics
 */
function note(runs, axis, [from, to], metrics) {
  const lacking = runs.filter((run) => !run.hasAxis(axis)).map((run) => run.label);
  if (runs.length === 0) return "Choose a run.";
  if (lacking.length > 0) return `Runs without the metric ${summed[axis]} are left out: ${lacking.join(", ")}.`;
  if (runs.every((run) => run.steps.length === 0)) return "No step has been written.";
  if (metrics.length === 0) return "No metric has such a name. Type a part of a name, such as reward.";
  if (from !== null && to !== null && from >= to) return "From is not below To. Lower it, or press Whole run.";
  return "Drag to zoom, and click to open a step. By keyboard: the arrows, + and -, and Enter.";
}
