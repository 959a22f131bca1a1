// A chart's axes, whose labels are short, distinct, and given the room that they need.

import { largestSize } from "./numbers.js";

/** @import uPlot from "./uplot/uPlot.esm.js" */

const font = "11px system-ui, sans-serif";
const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
const wholeIncrements = Array.from({ length: 48 }, (_, i) => [1, 2, 5][i % 3] * 10 ** Math.floor(i / 3));

/** @param {string} label */
function widthOf(label) {
  ruler.font = font;
  return Math.ceil(ruler.measureText(label).width);
}

/** @param {number[]} ticks */
export function labels(ticks) {
  const largest = Math.max(...ticks.map(Math.abs));
  const thousands = largest >= 1e5 ? Math.floor(Math.log10(largest) / 3) : 0;
  return ticks.map((tick) => {
    const rounded = Number(tick.toPrecision(14));
    if (rounded === 0) return "0";
    if (largest < 1e-3 || thousands > 4) return rounded.toExponential();
    return Number((tick / 1000 ** thousands).toPrecision(14)) + ["", "k", "M", "G", "T"][thousands];
  });
}

/**
 * Returns the most room that a label between two numbers takes.
 * @param {number | null | undefined} low
 * @param {number | null | undefined} high
 */
function roomBetween(low, high) {
  const largest = Math.max(Math.abs(low ?? 0), Math.abs(high ?? 1));
  const sharedDigits = Math.log10(largest / ((high ?? 1) - (low ?? 0)));
  return widthOf("0".repeat(Math.min(18, Math.max(6, 5 + Math.ceil(sharedDigits) || 0))));
}

/**
 * Returns what a chart's values are to be divided by. uPlot finds no ticks among very large or very small numbers.
 * @param {number[][]} lists
 */
export function unitFor(lists) {
  const largest = largestSize(lists.map(largestSize));
  const usual = largest === 0 || (largest > 1e-4 && largest < 1e9);
  return usual ? 1 : Number(`1e${Math.max(-300, Math.floor(Math.log10(largest)))}`);
}

/**
 * @param {HTMLElement} element whose text has the colour of the labels, and whose border that of the grid
 * @param {boolean} wholeX
 * @param {number} unit of the y axis
 * @returns {Pick<uPlot.Options, "axes" | "padding">}
 */
export function axes(element, wholeX, unit) {
  const { color, borderTopColor } = getComputedStyle(element);
  const common = { font, gap: 5, stroke: color, grid: { stroke: borderTopColor, width: 1 }, ticks: { show: false } };
  /** @param {uPlot} plot */
  const halfLabel = (plot) => roomBetween(plot.scales.x.min, plot.scales.x.max) / 2;
  return {
    padding: [8, halfLabel, 0, 0],
    axes: [
      {
        ...common,
        ...(wholeX ? { incrs: wholeIncrements } : {}),
        size: 22,
        space: (_plot, _axis, low, high) => roomBetween(low, high) + 10,
        values: (_plot, ticks) => labels(ticks),
      },
      {
        ...common,
        space: 26,
        size: (plot, shown) => Math.max(halfLabel(plot), ...(shown ?? []).map((label) => widthOf(label) + 8)),
        values: (_plot, ticks) => labels(ticks.map((tick) => tick * unit)),
      },
    ],
  };
}
