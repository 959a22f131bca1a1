// The tab that shows training runs. Each control changes the address, and each part then catches up with that.

import * as address from "./address.js";
import { Charts } from "./charts.js";
import { showConfigs } from "./config-table.js";
import { byId } from "./dom.js";
import { Groups } from "./groups.js";
import { clearProblem, complain } from "./problem.js";
import { RunList } from "./run-list.js";
import { darkScheme } from "./run-style.js";

const tab = byId("runs", HTMLElement);
const runList = new RunList(catchUp);
const groups = new Groups(catchUp);
const charts = new Charts(catchUp, (run, step) => groups.openStep(run.name, step));
darkScheme.addEventListener("change", catchUp);

const due = { show: false, poll: false };
let working = false;

/** @param {boolean} poll whether to ask the server what is new */
async function show(poll) {
  /** @type {unknown[]} What goes wrong with one run does not hide the others. */
  const problems = [];
  /** @param {unknown} error */
  const keep = (error) => problems.push(error);
  if (poll) await runList.update().catch(keep);
  const runs = runList.choose();
  const pattern = charts.pattern();
  await Promise.all(runs.map((run) => run.update(pattern, poll).catch(keep)));
  if (address.tab() !== "runs") return;
  const groupsShown = groups.show(runs).catch(keep); // the server reads them while the charts are drawn
  charts.show(runs);
  showConfigs(runs);
  await groupsShown;
  const problem = problems[0] ?? runList.problem();
  if (problem) complain(problem);
  else if (poll) clearProblem();
}

/** Runs one show at a time, so that no late answer overwrites a newer one. */
async function catchUp() {
  due.show = true;
  if (working) return;
  working = true;
  tab.ariaBusy = "true";
  while (due.show && address.tab() === "runs") {
    const { poll } = due;
    due.show = false;
    due.poll = false;
    await show(poll).catch(complain);
  }
  tab.ariaBusy = "false";
  working = false;
}

export function pollRuns() {
  due.poll = true;
  catchUp();
}

export function showRunsTab() {
  groups.restore();
  pollRuns();
}
