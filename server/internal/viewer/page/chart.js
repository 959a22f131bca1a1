// One metric's chart, with a legend that gives each run's exact value under the pointer or the keyboard.

import { axes, labels, unitFor } from "./axes.js";
import { html, whenSeen } from "./dom.js";
import { nearest } from "./numbers.js";
import { lineStyle, swatch } from "./run-style.js";
import uPlot from "./uplot/uPlot.esm.js";

/** @import { Points, Run } from "./run.js" */

/** @typedef {[number | null, number | null]} Zoom an end that is null is the data's */
/** @typedef {{runs: Run[], axis: string, zoom: Zoom, open: number | null}} View open is the x of the open step */
/** @typedef {{onZoom: (zoom: Zoom) => void, onStep: (run: Run, step: number) => void}} Actions */

const height = 170;
const doubleClickMilliseconds = 300;

/**
 * Where the points are too dense to draw, returns those between two gaps, which no line reaches.
 * A null is a gap. An undefined is a step that only another run has, which the line passes.
 * @type {(plot: uPlot, series: number, all: boolean) => number[] | null}
 */
function pointsToDraw({ data }, series, all) {
  if (all) return null;
  const ys = data[series];
  const own = [...ys.keys()].filter((i) => ys[i] !== undefined);
  /** @param {number} place */
  const has = (place) => typeof ys[own[place]] === "number";
  return own.filter((_, place) => has(place) && !has(place - 1) && !has(place + 1));
}

export class Chart {
  #area = html("div", { class: "plot", tabindex: 0, role: "application" });
  #openMark = html("div", { class: "open-step" });
  #legend = html("table", { class: "values" });
  /** @type {uPlot | null} */ #plot = null;
  /** @type {{run: Run, points: Points}[]} */ #lines = [];
  /** @type {View} */ #shown = { runs: [], axis: "steps", zoom: [null, null], open: null };
  /** @type {number | null} The x that the legend is about; null for each run's last. */ #cursor = null;
  /** The line nearest to the pointer. */ #pointed = 0;
  /** What the plot was made for, other than its data. */ #madeFor = "";
  #seen = false;

  /**
   * @param {string} metric
   * @param {Actions} actions
   */
  constructor(metric, actions) {
    this.metric = metric;
    this.actions = actions;
    this.element = html("figure", {}, html("figcaption", {}, metric), this.#area, this.#legend);
    this.#area.ariaLabel = `The chart of ${metric}. The arrow keys move, + and - zoom, and Enter opens a step.`;
    this.#area.onkeydown = (event) => {
      if (!event.altKey && !event.ctrlKey && !event.metaKey && this.#press(event.key)) event.preventDefault();
    };
    this.#area.onfocus = () => this.#legend.setAttribute("aria-live", "polite");
    this.#area.onblur = () => this.#legend.removeAttribute("aria-live");
    new ResizeObserver(() => this.#plot?.setSize({ width: this.#area.clientWidth, height })).observe(this.#area);
    whenSeen(this.element, () => {
      this.#seen = true;
      this.show(this.#shown);
    });
  }

  /** @param {View} view */
  show(view) {
    const { runs, axis } = view;
    if (axis !== this.#shown.axis) this.#cursor = null;
    this.#shown = view;
    const lines = runs.map((run) => ({ run, points: run.points(this.metric, axis) }));
    this.#lines = lines.filter(({ points }) => points.x.length > 0);
    this.#showValues();
    if (this.#seen && this.#lines.length > 0) this.#draw();
  }

  destroy() {
    this.#plot?.destroy();
    this.#plot = null;
  }

  #draw() {
    const unit = unitFor(this.#lines.map(({ points }) => points.y.map(Number)));
    const data = uPlot.join(this.#lines.map(({ points }) => [points.x, points.y.map((y) => y && y / unit)]));
    const styles = this.#lines.map(({ run }) => lineStyle(run.slot));
    const madeFor = JSON.stringify([styles, unit, this.#shown.axis]);
    if (this.#plot && madeFor === this.#madeFor) return this.#plot.setData(data);
    this.destroy();
    this.#madeFor = madeFor;
    this.#pointed = 0;
    this.#plot = new uPlot(this.#options(styles, unit), data, this.#area);
    this.#plot.over.append(this.#openMark);
    // Opening a step scrolls away, so a zoomed chart first waits for the second half of a double click.
    let opening = 0;
    this.#plot.over.onclick = ({ detail }) => {
      const zoomed = this.#shown.zoom.some((end) => end !== null);
      if (detail < 2) opening = setTimeout(this.#stepOpener(), zoomed ? doubleClickMilliseconds : 0);
    };
    this.#plot.over.ondblclick = () => {
      clearTimeout(opening);
      this.actions.onZoom([null, null]);
    };
  }

  /**
   * @param {uPlot.Series[]} styles
   * @param {number} unit
   * @returns {uPlot.Options}
   */
  #options(styles, unit) {
    return {
      width: this.#area.clientWidth,
      height,
      ...axes(this.#area, this.#shown.axis !== "seconds", unit),
      legend: { show: false },
      series: [{}, ...styles.map((style) => ({ ...style, width: 1.5, points: { filter: pointsToDraw } }))],
      scales: {
        x: { time: false, range: (plot) => this.#range(plot.data[0]) },
        y: { range: (_plot, low, high) => (low || high ? uPlot.rangeNum(low, high, 0.1, true) : [0, 1]) },
      },
      focus: { alpha: 0.35 },
      cursor: { y: false, focus: { prox: 12 }, drag: { setScale: false, dist: 4 }, bind: { dblclick: () => null } },
      hooks: {
        draw: [(plot) => this.#markOpenStep(plot)],
        setCursor: [(plot) => this.#follow(plot)],
        setSeries: [(_plot, series) => this.#point((series ?? 1) - 1)],
        setSelect: [(plot) => this.#zoomToSelection(plot)],
      },
    };
  }

  /**
   * @param {ArrayLike<number>} xs
   * @returns {[number, number]}
   */
  #range(xs) {
    const low = this.#shown.zoom[0] ?? xs[0];
    const high = this.#shown.zoom[1] ?? xs[xs.length - 1];
    return high - low > 1e-9 * Math.abs(high) ? [low, high] : [low - 1, low + 1];
  }

  /** @param {uPlot} plot */
  #markOpenStep(plot) {
    const [low, high] = this.#range(plot.data[0]);
    const { open } = this.#shown;
    this.#openMark.hidden = open === null || open < low || open > high;
    this.#openMark.style.left = `${plot.valToPos(open ?? low, "x")}px`;
  }

  /** @param {uPlot} plot */
  #follow({ cursor, data }) {
    if (!cursor.event) return; // the pointer has not moved it
    this.#cursor = typeof cursor.idx === "number" ? data[0][cursor.idx] : null;
    this.#showValues();
  }

  /** @param {number} line */
  #point(line) {
    this.#pointed = line;
    this.#showValues();
  }

  /** @param {uPlot} plot */
  #zoomToSelection(plot) {
    const { left, width } = plot.select;
    if (width === 0) return;
    plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    this.actions.onZoom([plot.posToVal(left, "x"), plot.posToVal(left + width, "x")]);
  }

  /** @param {Points} points */
  #indexIn({ x }) {
    return this.#cursor === null ? x.length - 1 : nearest(x, this.#cursor);
  }

  #showValues() {
    const { axis } = this.#shown;
    const rows = this.#lines.map(({ run, points }, line) => {
      const i = this.#indexIn(points);
      const amount = axis === "steps" ? "" : `, ${labels([Number(points.x[i].toPrecision(5))])[0]} ${axis}`;
      return html(
        "tr",
        { class: this.#cursor !== null && line === this.#pointed ? "pointed" : "" },
        html("th", { scope: "row" }, swatch(run.slot), run.label),
        html("td", { class: "quiet" }, `step ${points.steps[i]}${amount}`),
        html("td", { class: "value" }, String(points.y[i] ?? "not finite")),
      );
    });
    this.#legend.replaceChildren(...rows);
  }

  /** Returns a function that opens the step that is now under the cursor. */
  #stepOpener() {
    const { run, points } = this.#lines[this.#pointed];
    const step = points.steps[this.#indexIn(points)];
    return () => this.actions.onStep(run, step);
  }

  /**
   * Handles a key press, and reports whether the chart uses that key.
   * @param {string} key
   */
  #press(key) {
    if (!this.#plot) return false;
    const xs = this.#plot.data[0];
    const [low, high] = this.#range(xs);
    const at = nearest(xs, Math.max(low, Math.min(high, this.#cursor ?? high)));
    const page = Math.ceil((nearest(xs, high) - nearest(xs, low)) / 10);
    /** @param {number} factor */
    const zoomBy = (factor) => {
      const [from, to] = [low, high].map((end) => xs[at] + (end - xs[at]) * factor);
      this.actions.onZoom([from > xs[0] ? from : null, to < xs[xs.length - 1] ? to : null]);
    };
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowLeft: () => this.#moveTo(at - 1),
      ArrowRight: () => this.#moveTo(at + 1),
      PageUp: () => this.#moveTo(at - page),
      PageDown: () => this.#moveTo(at + page),
      Home: () => this.#moveTo(nearest(xs, low)),
      End: () => this.#moveTo(nearest(xs, high)),
      ArrowUp: () => this.#point(Math.max(this.#pointed - 1, 0)),
      ArrowDown: () => this.#point(Math.min(this.#pointed + 1, this.#lines.length - 1)),
      "+": () => zoomBy(0.5),
      "=": () => zoomBy(0.5),
      "-": () => zoomBy(2),
      Escape: () => this.actions.onZoom([null, null]),
      Enter: this.#stepOpener(),
    };
    actions[key]?.();
    return key in actions;
  }

  /**
   * Moves the cursor to a point, and a zoomed chart along with it.
   * @param {number} index
   */
  #moveTo(index) {
    if (!this.#plot) return;
    const xs = this.#plot.data[0];
    const x = xs[Math.max(0, Math.min(xs.length - 1, index))];
    const [low, high] = this.#range(xs);
    const beyond = Math.min(x - low, 0) + Math.max(x - high, 0);
    if (beyond !== 0) this.actions.onZoom([low + beyond, high + beyond]);
    this.#plot.cursor.event = undefined;
    this.#plot.setCursor({ left: this.#plot.valToPos(x - beyond, "x"), top: 0 }, false);
    this.#cursor = x;
    this.#showValues();
  }
}
