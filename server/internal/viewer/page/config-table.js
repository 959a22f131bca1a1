// The keys in which the chosen runs' configs differ.

import { byId, html, setChildren } from "./dom.js";
import { count } from "./numbers.js";
import { darkScheme, swatch } from "./run-style.js";

/** @import { Run } from "./run.js" */

const section = byId("configs", HTMLDetailsElement);

/** @param {Run[]} runs */
export function showConfigs(runs) {
  const shownFor = JSON.stringify([runs.map((run) => [run.name, run.slot, run.config]), darkScheme.matches]);
  if (section.dataset.shownFor === shownFor) return;
  section.dataset.shownFor = shownFor;
  section.hidden = runs.length < 2;

  const known = runs.filter((run) => Object.keys(run.config).length > 0);
  const keys = [...new Set(known.flatMap((run) => Object.keys(run.config)))];
  const differing = keys.filter((key) => known.some((run) => run.config[key] !== known[0].config[key])).sort();
  const unknown = runs.filter((run) => !known.includes(run)).map((run) => run.label);
  const without = unknown.length > 0 ? ` (no config.yaml in ${unknown.join(", ")})` : "";
  const found = `The configs differ in ${count(differing.length, "key")}${without}`;
  byId("config-count", HTMLElement).textContent = known.length > 1 ? found : "No two of these runs have a config.yaml";

  const names = known.map((run) => html("th", { scope: "col" }, swatch(run.slot), run.label));
  const rows = differing.map((key) => {
    const cells = known.map(({ config }) =>
      html("td", key in config ? {} : { class: "quiet" }, config[key] ?? "not set"),
    );
    return html("tr", {}, html("th", { scope: "row" }, key), ...cells);
  });
  const heading = html("tr", {}, html("th", { scope: "col" }, "key"), ...names);
  setChildren(byId("config-table", HTMLElement), rows.length > 0 ? [heading, ...rows] : []);
}
