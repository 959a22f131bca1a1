
let hasModel = true;
const pollRuns = () => byId("runs").hidden || document.hidden || refreshRuns().then(() => complain(null), complain);

function showTab() {
  const tab = location.hash === "#runs" || !hasModel ? "runs" : "grow";
  for (const name of ["grow", "runs"]) {
    byId(name).hidden = name !== tab;
    byId(`${name}-link`).ariaCurrent = name === tab ? "page" : null;
  }
  complain(null);
  pollRuns();
}

async function start() {
  try {
    const info = await read("server_info");
    byId("about").textContent = `${info.served_model_name} on ${info.device}`;
  } catch (error) {
    if (error.status !== 404) return complain(error);
    hasModel = false;
    byId("grow-link").hidden = true;
  }
  showTab();
}

(byId("shade").onchange = () => { document.body.dataset.shade = byId("shade").value; })();
byId("key-form").onsubmit = event => { event.preventDefault(); start(); };
addEventListener("hashchange", showTab);
setInterval(pollRuns, 3000);
start();
