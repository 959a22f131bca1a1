// The address holds the selection, as #TAB?NAME=VALUE, so that a reload or a link restores it.

function parts() {
  const [tab, ...query] = location.hash.slice(1).split("?");
  return { tab, query: new URLSearchParams(query.join("?")) };
}

export const tab = () => parts().tab;

/** @param {string} name */
export const get = (name) => parts().query.get(name);

/** @param {string} name */
export const getAll = (name) => parts().query.getAll(name);

/** @param {string} name */
export function getNumber(name) {
  const value = Number.parseFloat(get(name) ?? "");
  return Number.isFinite(value) ? value : null;
}

/** @typedef {Record<string, string | number | string[] | null>} Changes null removes a value */

/** @type {Map<string, Changes>} Changes to the address of a tab that is not shown. */
const postponed = new Map();

/**
 * @param {Changes} changes
 * @param {string} toTab
 */
function changed(changes, toTab) {
  const { query } = parts();
  for (const [name, value] of Object.entries(changes)) {
    query.delete(name);
    for (const item of [value ?? []].flat()) query.append(name, String(item));
  }
  query.sort();
  return query.size > 0 ? `#${toTab}?${query}` : `#${toTab}`;
}

/**
 * Changes some values of a tab, at once or when it is next shown. It adds nothing to the history, and fires no event.
 * @param {Changes} changes
 */
export function set(changes, ofTab = tab()) {
  if (ofTab !== tab()) postponed.set(ofTab, { ...postponed.get(ofTab), ...changes });
  else if (changed(changes, ofTab) !== location.hash) history.replaceState(null, "", changed(changes, ofTab));
}

/**
 * Like set, but adds an entry to the history, so that the browser's Back button undoes the choice.
 * @param {Changes} changes
 */
export function go(changes, ofTab = tab()) {
  if (ofTab !== tab()) set(changes, ofTab);
  else if (changed(changes, ofTab) !== changed({}, ofTab)) history.pushState(null, "", changed(changes, ofTab));
}

/** @param {string} name of the tab that is now shown */
export function enter(name) {
  history.replaceState(null, "", changed(postponed.get(name) ?? {}, name));
  postponed.delete(name);
}
