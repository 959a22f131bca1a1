// The sentences that say how a run ended, what a step sampled, and why a tree is missing. It does not touch the DOM.

import { count, figure, percent } from "./numbers.js";
import { signalMetrics } from "./run.js";

/** @import { Group } from "./group-table.js" */
/** @import { Run } from "./run.js" */

/**
 * Returns "" for a run that has no record of its end.
 * @param {Run} run
 */
export function howItEnded({ ending }) {
  if (!ending) return "";
  const when = ending.step > 0 ? `after step ${ending.step}` : "before it finished a step";
  if (ending.outcome === "finished") return `finished at step ${ending.step}.`;
  if (ending.outcome === "interrupted") return `was interrupted ${when}.`;
  return ending.outcome === "failed" ? `failed ${when}: ${ending.reason}` : `ended, but its ${ending.reason}`;
}

/**
 * Gives the share of groups whose rewards are all equal. It counts dropped groups too, if the step's metrics tell.
 * @param {Group[]} groups those that are listed
 * @param {Run} run
 * @param {number | null} step null for groups of many steps
 */
export function signalOf(groups, run, step) {
  if (groups.length === 0) return "";
  const [sampled, flat, ratio] = signalMetrics.map((metric) => run.valueAt(metric, step));
  const listed = count(groups.length, "group");
  if (sampled !== null && flat !== null) {
    const share = `No signal in ${flat} of ${count(sampled, "group")} (${percent(flat / sampled)}).`;
    const dropped = sampled - groups.length;
    return dropped > 0 ? `${share} The trainer dropped ${dropped}, and trained on the ${listed} below.` : share;
  }
  if (ratio !== null) {
    const share = `No signal in ${percent(ratio)} of the sampled groups, dropped ones included.`;
    return `${share} The step trained on the ${listed} below.`;
  }
  const equal = groups.filter(({ scores }) => scores.every((score) => score === scores[0])).length;
  return `No signal in ${equal} of ${count(groups.length, "stored group")} (${percent(equal / groups.length)}).`;
}

/** @param {Group[]} groups */
export function reachOfSearch(groups) {
  const read = groups.filter((group) => group.has_tree).length;
  const reach = `The search read the answers of ${read} of ${count(groups.length, "group")}`;
  if (read === groups.length) return `${reach}.`;
  return `${reach}; of the others, which have no stored tree, only the ground truth and the prompt's end.`;
}

/**
 * @param {Run} run
 * @param {Group} group
 */
export function whyNoTree({ config }, { step, index, scores }) {
  const limit = config["trainer.log_trees"] ?? "";
  const cause = /^\d+$/.test(limit)
    ? `It has trainer.log_trees=${limit}; with that unset, a run keeps every tree that fits trainer.log_trees_bytes.`
    : "It did not fit in the step's trainer.log_trees_bytes.";
  return `The run kept no tree of group ${step}:${index}. ${cause} Its rewards are ${scores.map(figure).join(", ")}.`;
}

/**
 * @param {Run} run
 * @param {number} step
 */
export function whyNoGroups({ steps, ending, config }, step) {
  const last = steps.at(-1) ?? 0;
  if (step > last) return `There is no step ${step}: the run ${ending ? "ended at" : "has reached"} step ${last}.`;
  if (step === 0) return "Step 0 has no groups: it is the model before training.";
  if (config["sft.enable"] === "true") return "Supervised training samples no groups.";
  if (config["trainer.log_trees"] === "0") return "The run keeps no groups, since trainer.log_trees is 0.";
  return `The run's folder has no groups of step ${step}.`;
}
