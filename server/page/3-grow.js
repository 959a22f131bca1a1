
function treeRequest() {
  const request = { stream: true, return_token_strs: true }, prompt = byId("prompt").value;
  for (const input of byId("grow-form").querySelectorAll("[name]")) {
    if (input.value !== "") request[input.name] = input.type === "number" ? Number(input.value) : input.value;
  }
  if (!request.reward) delete request.ground_truth;
  return { ...request, ...(byId("chat").checked ? { messages: [{ role: "user", content: prompt }] } : { prompt }) };
}

async function* serverEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let text = ""; ;) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection ended before the tree did.");
    const events = (text + value).split("\n\n");
    text = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      yield JSON.parse(event.slice("data: ".length));
    }
  }
}

async function grow(signal) {
  const response = await call("v1/tree_rollout", { method: "POST", body: JSON.stringify(treeRequest()), signal });
  byId("grown").replaceChildren();
  const view = new TreeView(byId("grown"), byId("prompt").value);
  for await (const { error, node, tree, weight_version } of serverEvents(response)) {
    if (error) throw new Error(error.message);
    if (node) view.add(node);
    tree?.trajectories.forEach((t, i) =>
      view.end({ node: t.node_ids.at(-1), finish_reason: t.finish_reason, score: tree.rewards?.[i].score }));
    if (tree) view.note(`seed ${tree.seed}, weights ${weight_version}`);
  }
}

byId("grow-form").onsubmit = async event => {
  event.preventDefault();
  const work = new AbortController();
  const busy = on => { byId("go").disabled = on; byId("stop").disabled = !on; };
  byId("stop").onclick = () => work.abort();
  complain(null);
  busy(true);
  await grow(work.signal).catch(error => work.signal.aborted || complain(error));
  busy(false);
};
