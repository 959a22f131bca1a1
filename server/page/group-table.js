// The table of groups: its figures, its order and its filters.

import * as address from "./address.js";
import { button, byId, html, setChildren } from "./dom.js";
import { count, figure, mean, percent } from "./numbers.js";
import { gauge } from "./shading.js";

/**
 * @typedef {object} Group
 * @property {number} step
 * @property {number} index
 * @property {string} prompt_key
 * @property {string} prompt
 * @property {string} truth
 * @property {number[]} scores
 * @property {number[]} lengths
 * @property {boolean} has_tree
 * @property {boolean} matches
 */
/** @typedef {{group: Group, figures: Record<string, number>}} Row */

const filtered = ["reward", "spread", "length"];
const rowsAtOnce = 200;
const body = byId("group-rows", HTMLElement);
const more = byId("more-groups", HTMLButtonElement);
const headings = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("[data-sort]")]);

/**
 * @param {Group} group
 * @param {number} place
 * @returns {Row}
 */
function rowOf(group, place) {
  const { scores, lengths } = group;
  const equal = scores.every((score) => score === scores[0]);
  const reward = equal ? (scores[0] ?? 0) : mean(scores);
  const spread = Math.sqrt(mean(scores.map((score) => (score - reward) ** 2)));
  return { group, figures: { place, reward, spread, length: mean(lengths) } };
}

/** @param {Row} row */
function passes({ group, figures }) {
  /** @param {string} name */
  const within = (name) =>
    figures[name] >= (address.getNumber(`${name}_min`) ?? -Infinity) &&
    figures[name] <= (address.getNumber(`${name}_max`) ?? Infinity);
  return group.matches && filtered.every(within);
}

function order() {
  const sort = address.get("sort") ?? "";
  return { by: filtered.find((name) => sort.endsWith(name)) ?? "place", falling: sort.startsWith("-") };
}

export class GroupTable {
  /** @type {Group[]} */ #groups = [];
  /** @type {Group[]} Those that pass the filters, in order. */ listed = [];
  /** @type {Map<Group, HTMLElement>} */ #elements = new Map();
  #shownFor = "";
  #limit = rowsAtOnce;

  /** @param {{onChange: () => void, onOpen: (group: Group) => void, onFollow: (group: Group) => void}} actions */
  constructor(actions) {
    this.actions = actions;
    for (const heading of headings) {
      heading.onclick = () => {
        const { by, falling } = order();
        const name = heading.dataset.sort;
        address.set({ sort: by === name && falling ? name : `-${name}` });
        actions.onChange();
      };
    }
    more.onclick = () => {
      this.#limit += rowsAtOnce;
      actions.onChange();
    };
  }

  /** @param {Group[]} groups */
  show(groups) {
    const { by, falling } = order();
    const bounds = filtered.flatMap((name) => [address.get(`${name}_min`), address.get(`${name}_max`)]);
    const shownFor = JSON.stringify([by, falling, bounds, this.#limit]);
    if (groups === this.#groups && shownFor === this.#shownFor) return;
    this.#groups = groups;
    this.#shownFor = shownFor;

    const all = groups.map(rowOf);
    const rows = all.filter(passes).sort((a, b) => (a.figures[by] - b.figures[by]) * (falling ? -1 : 1));
    const scale = {
      lowestReward: all.reduce((low, { figures }) => Math.min(low, figures.reward), 0),
      highestReward: all.reduce((high, { figures }) => Math.max(high, figures.reward), 1),
    };
    this.listed = rows.map(({ group }) => group);
    this.#elements = new Map(rows.slice(0, this.#limit).map((row) => [row.group, this.#element(row, scale)]));
    setChildren(body, [...this.#elements.values()]);
    more.hidden = rows.length <= this.#limit;
    for (const heading of headings) {
      heading.ariaSort = heading.dataset.sort !== by ? null : falling ? "descending" : "ascending";
    }
    byId("group-table", HTMLElement).hidden = rows.length === 0;
    byId("group-count", HTMLElement).textContent = summary(all, rows.length);
  }

  /** @param {Group | undefined} open */
  mark(open) {
    for (const [group, element] of this.#elements) element.ariaCurrent = group === open ? "true" : null;
  }

  /**
   * @param {Row} row
   * @param {{lowestReward: number, highestReward: number}} scale
   */
  #element({ group, figures }, scale) {
    const open = button(group.prompt, () => this.actions.onOpen(group));
    open.className = "open";
    const follow = button("Follow", () => this.actions.onFollow(group));
    const cells = [
      `${group.step}:${group.index}`,
      gauge("", figures.reward, scale),
      figures.spread === 0 ? html("span", { class: "quiet" }, "no signal") : figure(figures.spread),
      figure(figures.length),
      open,
      group.has_tree ? "kept" : "",
      follow,
    ];
    return html("tr", {}, ...cells.map((cell) => html("td", {}, cell)));
  }
}

/**
 * @param {Row[]} all
 * @param {number} passed
 */
function summary(all, passed) {
  if (all.length === 0) return "";
  const flat = all.filter(({ figures }) => figures.spread === 0).length;
  const share = `No signal in ${flat} of ${count(all.length, "group")} (${percent(flat / all.length)}).`;
  return passed < all.length ? `${share} The filters leave ${passed}.` : share;
}
