
// A TreeView draws nodes as they come, each to the right of its parent.
class TreeView {
  constructor(parent, prompt) {
    this.nodes = new Map();
    this.counts = html("b");
    this.generated = this.inTrajectories = this.leaves = this.letters = 0;
    this.root = this.branch(html("div", { class: "node prompt" }, html("div", { class: "text" }, prompt)));
    this.summary = html("p", { class: "summary" }, this.counts,
      html("span", { class: "swatch by-probability" }, "likely to unlikely"),
      html("span", { class: "swatch by-entropy" }, "0 to 4 nats"),
      html("span", { class: "forced" }, "forced"));
    parent.append(this.summary, html("div", { class: "tree" }, this.root.element));
  }

  branch(card) {
    const children = html("div", { class: "children" });
    return { card, children, element: html("div", { class: "branch" }, card, children), length: 0 };
  }

  add(node) {
    const tokens = node.token_strs.map((text, i) => {
      const p = Math.exp(node.logprobs[i]), forced = !node.response_mask[i];
      const title = `id ${node.token_ids[i]}, probability ${figure(p)}, entropy ${figure(node.entropy[i])}${forced ? ", forced" : ""}`;
      const token = html("span", { class: forced ? "forced" : "token", title }, text);
      token.style.setProperty("--surprise", `${70 * (1 - p) ** 2}%`);
      token.style.setProperty("--entropy", `${70 * Math.min(1, node.entropy[i] / 4)}%`);
      return token;
    });
    const parent = this.nodes.get(node.parent) ?? this.root;
    const own = this.branch(html("div", { class: "node" }, html("div", { class: "text" }, ...tokens)));
    own.length = parent.length + tokens.length;
    own.element.dataset.id = node.id;
    parent.children.insertBefore(own.element, [...parent.children.children].find(e => Number(e.dataset.id) > node.id) ?? null);
    this.nodes.set(node.id, own);
    this.letters = Math.max(this.letters, node.token_strs.join("").length);
    this.root.element.style.setProperty("--letters", this.letters); // short segments make narrow columns
    this.generated += tokens.length;
    this.counts.textContent = `${this.generated} tokens so far`;
  }

  end({ node, finish_reason, score }) {
    const { card, length } = this.nodes.get(node);
    card.classList.toggle("paid", score > 0);
    card.append(html("div", { class: "leaf", "data-reason": finish_reason },
      html("span", { class: "reason" }, finish_reason),
      html("span", { class: "reward" }, score === undefined ? "" : `reward ${figure(score)}`)));
    this.inTrajectories += length;
    const saved = this.inTrajectories - this.generated;
    this.counts.textContent = `${++this.leaves} trajectories of ${this.inTrajectories} tokens from ${this.generated} generated: ` +
      `${saved} saved (${Math.round(100 * saved / this.inTrajectories)}%)`;
  }

  note(text) {
    this.summary.append(html("span", { class: "quiet" }, text));
  }
}
