// The tab that shows training runs. Each control changes the address, and each part then catches up with that.

import * as address from "./address.js";
import { Charts } from "./charts.js";
import { showConfigs } from "./config-table.js";
import { byId } from "./dom.js";
import { Groups } from "./groups.js";
import { clearProblem, complain } from "./problem.js";
import { RunList } from "./run-list.js";
import { darkScheme } from "./run-style.js";

/** @import { Asking } from "./api.js" */

const slowMilliseconds = 500;
const tab = byId("runs", HTMLElement);
const groupSection = byId("groups", HTMLElement);
const loading = byId("loading", HTMLElement);
const runList = new RunList(catchUp);
const groups = new Groups(catchUp, () => runList.inAddress());
const charts = new Charts(catchUp, (run, step) => groups.openStep(run.name, step));
darkScheme.addEventListener("change", catchUp);

/** @type {AbortController | null} The show that is under way. */
let current = null;
let pollDue = false;
let slowTimer = 0;

/** @param {Asking} asking */
async function show(asking) {
  const { poll, signal } = asking;
  /** @type {unknown[]} What goes wrong with one run does not hide the others. */
  const problems = [];
  /** @param {unknown} error */
  const keep = (error) => problems.push(error);
  if (poll || !runList.loaded) await runList.update(signal).catch(keep);
  signal.throwIfAborted();
  if (!runList.loaded) throw problems[0];
  const runs = runList.choose();
  const pattern = charts.pattern();
  await Promise.all(runs.map((run) => run.update(pattern, asking).catch(keep)));
  signal.throwIfAborted();
  const groupsShown = groups.show(runs, asking).catch(keep); // the server reads them while the charts are drawn
  runList.showEndings();
  charts.show(runs);
  showConfigs(runs);
  await groupsShown;
  signal.throwIfAborted();
  const problem = problems[0] ?? runList.problem();
  if (problem) complain(problem);
  else if (poll) clearProblem();
}

/**
 * Cancels the refresh in progress, so that no late answer overwrites a newer one, and no hung request holds it up.
 * @param {boolean} poll whether to ask the server what is new
 */
async function startShow(poll) {
  current?.abort();
  const own = new AbortController();
  current = own;
  tab.ariaBusy = "true";
  slowTimer ||= setTimeout(() => {
    loading.hidden = false;
  }, slowMilliseconds);
  await show({ poll, signal: own.signal }).catch((error) => own.signal.aborted || complain(error));
  if (current !== own) return;
  rest();
  if (pollDue) pollRuns();
}

function rest() {
  current = null;
  clearTimeout(slowTimer);
  slowTimer = 0;
  loading.hidden = true;
  tab.ariaBusy = "false";
  groupSection.ariaBusy = "false";
}

/** Shows what the address names. Until then, what is on screen is marked as that of an earlier choice. */
function catchUp() {
  if (address.tab() !== "runs") return;
  groupSection.ariaBusy = "true";
  startShow(false);
}

export function pollRuns() {
  pollDue = current !== null;
  if (!pollDue) startShow(true);
}

export function showRunsTab() {
  groups.revealAddress();
  groupSection.ariaBusy = "true";
  startShow(true);
}

/** Drops the answers that are still to come, which were asked for under another address. */
export function leaveRunsTab() {
  current?.abort();
  pollDue = false;
  rest();
}
