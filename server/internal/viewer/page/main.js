// Starts the page, and switches between its tabs.

import * as address from "./address.js";
import { Refusal, read } from "./api.js";
import { byId } from "./dom.js";
import { showGrowTab } from "./grow-tab.js";
import { clearProblem, complain } from "./problem.js";
import { leaveRunsTab, pollRuns, showRunsTab } from "./runs-tab.js";

const pollMilliseconds = 3000;
const keyForm = byId("key-form", HTMLFormElement);
const tabs = Object.entries({ grow: showGrowTab, runs: showRunsTab }).map(([name, show]) => ({
  name,
  show,
  element: byId(name, HTMLElement),
  link: byId(`${name}-link`, HTMLAnchorElement),
}));
let started = false;

function showTab() {
  if (!started) return;
  const offered = tabs.filter(({ link }) => !link.hidden);
  const current = offered.find(({ name }) => name === address.tab()) ?? offered[0];
  address.enter(current.name);
  for (const { name, element, link } of tabs) {
    element.hidden = name !== current.name;
    link.ariaCurrent = name === current.name ? "page" : null;
  }
  clearProblem();
  leaveRunsTab();
  current.show();
}

async function start() {
  try {
    const info = await read("server_info");
    byId("about", HTMLElement).textContent = `${info.served_model_name} on ${info.device}`;
  } catch (error) {
    const hasNoModel = error instanceof Refusal && error.status === 404;
    if (!hasNoModel) return complain(error);
    byId("grow-link", HTMLElement).hidden = true;
  }
  started = true;
  showTab();
}

function poll() {
  if (document.hidden || !keyForm.hidden) return;
  if (!started) start();
  else if (address.tab() === "runs") pollRuns();
}

// A tab's link leads back to what was chosen there.
byId("tabs", HTMLElement).onclick = () => {
  for (const { link } of tabs.filter(({ name }) => name === address.tab())) link.hash = location.hash;
};
keyForm.onsubmit = (event) => {
  event.preventDefault();
  start();
};
addEventListener("hashchange", showTab);
setInterval(poll, pollMilliseconds);
start();
