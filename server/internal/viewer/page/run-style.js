// Gives each run a line of its own: no two have one colour, and beyond the first few their dashes differ too.

import { html } from "./dom.js";

export const darkScheme = matchMedia("(prefers-color-scheme: dark)");

const goldenAngle = 137.508;
const dashes = [[], [7, 3], [2, 3], [9, 3, 2, 3], [14, 4]];

/** @param {number} slot */
export function lineStyle(slot) {
  const lightness = (darkScheme.matches ? 0.74 : 0.56) + [0, 0.07, -0.07][slot % 3];
  const hue = ((250 + slot * goldenAngle) % 360).toFixed(1);
  return { stroke: `oklch(${lightness.toFixed(2)} 0.16 ${hue})`, dash: dashes[Math.floor(slot / 4) % dashes.length] };
}

/**
 * Returns a short piece of a run's line.
 * @param {number} slot
 */
export function swatch(slot) {
  const { stroke, dash } = lineStyle(slot);
  const element = html("i", { class: "swatch" });
  let end = 0;
  const stops = dash.map((length, i) => {
    end += length;
    return `${i % 2 ? "transparent" : stroke} ${end - length}px ${end}px`;
  });
  element.style.background = dash.length > 0 ? `repeating-linear-gradient(90deg, ${stops.join()})` : stroke;
  return element;
}
