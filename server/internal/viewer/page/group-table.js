// The table of groups: its figures, its order and its filters.

import * as address from "./address.js";
import { button, byId, html, setChildren } from "./dom.js";
import { figure, largestSize, mean, withoutRounding } from "./numbers.js";
import { marked } from "./search.js";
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
const box = byId("group-table", HTMLElement);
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
  const reward = equal ? (scores[0] ?? 0) : withoutRounding(mean(scores), largestSize(scores));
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

  /**
   * @param {Group[]} groups
   * @param {string} search
   */
  show(groups, search) {
    const { by, falling } = order();
    const bounds = filtered.flatMap((name) => [address.get(`${name}_min`), address.get(`${name}_max`)]);
    const shownFor = JSON.stringify([by, falling, bounds, search, this.#limit]);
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
    const focused = [...this.#elements].find(([, element]) => element.contains(document.activeElement))?.[0];
    const focusedButton = document.activeElement?.className;
    this.#elements = new Map(rows.slice(0, this.#limit).map((row) => [row.group, this.#element(row, scale, search)]));
    setChildren(body, [...this.#elements.values()]);
    for (const [{ step, index }, element] of this.#elements) {
      if (step !== focused?.step || index !== focused.index) continue;
      [...element.querySelectorAll("button")]
        .find((b) => b.className === focusedButton)
        ?.focus({ preventScroll: true });
    }
    more.hidden = rows.length <= this.#limit;
    for (const heading of headings) {
      heading.ariaSort = heading.dataset.sort !== by ? null : falling ? "descending" : "ascending";
    }
    box.hidden = rows.length === 0;
  }

  /** @param {Group | undefined} open */
  mark(open) {
    for (const [group, element] of this.#elements) element.ariaCurrent = group === open ? "true" : null;
  }

  /** Scrolls the table, and not the window, to the open group. */
  revealMarked() {
    const row = body.querySelector("[aria-current]")?.getBoundingClientRect();
    const { top, bottom, height } = box.getBoundingClientRect();
    if (row && (row.top < top || row.bottom > bottom)) box.scrollBy(0, row.top - top - height / 3);
  }

  /**
   * @param {Row} row
   * @param {{lowestReward: number, highestReward: number}} scale
   * @param {string} search
   */
  #element({ group, figures }, scale, search) {
    const open = button("", () => this.actions.onOpen(group));
    open.append(...marked(group.prompt, search));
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
