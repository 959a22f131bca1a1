
const mainMetrics = /^(val-core\/|critic\/score\/mean|actor\/(entropy|grad_norm)$|response_length\/mean|tree\/.*sav|timing_s\/step)/;
const runs = new Map(); // by name: { box, color, rows, treeSteps }
const chosenRuns = () => [...runs].filter(([, run]) => run.box.checked);
let shownSample = "";

async function refreshRuns() {
  const names = (await read("v1/runs")).runs;
  if (names.length === 0) throw new Error("No run has written a step in this folder yet.");
  let changed = false;
  for (const name of names.filter(name => !runs.has(name))) {
    const box = html("input", { type: "checkbox" }), label = html("label", {}, box, name === "." ? "this run" : name);
    const color = label.style.color = `var(--run${runs.size % 6})`;
    box.checked = runs.size < 4;
    box.onchange = () => refreshRuns().then(drawRuns, complain);
    runs.set(name, { box, color, rows: [], treeSteps: [] });
    byId("run-list").append(label);
  }
  for (const [name, run] of chosenRuns().filter(([name]) => names.includes(name))) {
    // The last row comes again. If it has changed, the run has gone back to a checkpoint.
    const last = run.rows.at(-1), history = await read("v1/runs/metrics", { run: name, after: (last?.step ?? 0) - 1 });
    if (last !== run.rows.at(-1)) continue;
    const goesOn = last && JSON.stringify(history.rows[0]) === JSON.stringify(last);
    changed ||= !goesOn || history.rows.length > 1;
    run.rows = goesOn ? run.rows.concat(history.rows.slice(1)) : last ? [] : history.rows;
    run.treeSteps = history.tree_steps.filter(step => step <= run.rows.at(-1)?.step);
  }
  if (changed) await drawRuns();
}

async function drawRuns() {
  const chosen = chosenRuns(), filter = byId("filter").value.trim().toLowerCase();
  const all = new Set(chosen.flatMap(([, run]) => run.rows.flatMap(Object.keys)));
  const metrics = [...all].filter(m => m !== "step" && (filter ? m.toLowerCase().includes(filter) : mainMetrics.test(m)));
  byId("curves").replaceChildren(...metrics.sort((a, b) => b.startsWith("val-core") - a.startsWith("val-core") || a.localeCompare(b)).flatMap(metric => {
    const series = chosen.map(([name, { color, rows }]) =>
      ({ name, color, points: rows.filter(row => Number.isFinite(row[metric])).map(row => [row.step, row[metric]]) }));
    return series.some(s => s.points.length) ? [curve(metric, series)] : [];
  }));

  const list = byId("sample-run"), before = list.value;
  const names = chosen.filter(([, run]) => run.treeSteps.length).map(([name]) => name);
  list.replaceChildren(...names.map(name => html("option", { value: name }, name === "." ? "this run" : name)));
  list.value = names.includes(before) ? before : names[0];
  byId("sample-bar").hidden = byId("samples").hidden = names.length === 0;
  if (names.length) await drawSample();
}

// drawSample follows a run's last step, until the user moves back from that.
async function drawSample() {
  const run = byId("sample-run").value, steps = runs.get(run).treeSteps, slider = byId("step");
  const follows = !shownSample || slider.value === slider.max;
  slider.max = steps.length - 1;
  if (follows) slider.value = slider.max;
  const step = byId("step-number").value = steps[slider.value], wanted = `${step} ${run}`;
  if (shownSample === wanted) return;
  shownSample = wanted;
  const trees = await read("v1/runs/trees", { run, step });
  if (shownSample !== wanted) return;
  byId("samples").replaceChildren();
  for (const { prompt, ground_truth, nodes, leaves } of trees) {
    const view = new TreeView(byId("samples"), prompt);
    nodes.forEach(node => view.add(node));
    leaves.forEach(leaf => view.end(leaf));
    if (ground_truth !== undefined) view.note(`truth ${JSON.stringify(ground_truth).slice(0, 120)}`);
  }
}

byId("filter").oninput = () => drawRuns().catch(complain);
byId("step").oninput = byId("sample-run").onchange = () => drawSample().catch(complain);
