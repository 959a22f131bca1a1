// Summarizes and formats numbers.

/** @param {number} x */
export const figure = (x) => (Math.abs(x) >= 1000 ? Math.round(x).toString() : String(Number(x.toPrecision(3))));

/** @param {number} x */
export const signed = (x) => (x > 0 ? "+" : "") + figure(x);

/** @param {number} share */
export const percent = (share) => `${Math.round(100 * share)}%`;

/**
 * @param {number} n
 * @param {string} one
 */
export const count = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;

/**
 * Returns 0 for a result that is only the rounding error of sums.
 * @param {number} x
 * @param {number} size of the numbers that were summed
 */
export const withoutRounding = (x, size) => (Math.abs(x) <= 1e-12 * size ? 0 : x);

/** @param {number[]} values */
export const largestSize = (values) => values.reduce((most, value) => Math.max(most, Math.abs(value) || 0), 0);

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @param {number[]} values */
export const mean = (values) => sum(values) / Math.max(values.length, 1);

/**
 * Returns the first item with the greatest measure.
 * @template Item
 * @param {Item[]} items at least one
 * @param {(item: Item) => number} measure
 */
export const greatest = (items, measure) => items.reduce((best, item) => (measure(item) > measure(best) ? item : best));

/**
 * Returns the index of the value that is nearest to x.
 * @param {ArrayLike<number>} rising
 * @param {number} x
 */
export function nearest(rising, x) {
  let low = 0;
  let high = rising.length - 1;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (rising[middle] <= x) low = middle;
    else high = middle;
  }
  return x - rising[low] < rising[high] - x ? low : high;
}

/**
 * Writes an object as JSON, with a seed that may be too large for a JavaScript number.
 * @param {object} fields at least one
 * @param {bigint | undefined} seed
 */
export function jsonWithSeed(fields, seed) {
  const json = JSON.stringify(fields);
  return seed === undefined ? json : `{"seed":${seed},${json.slice(1)}`;
}
