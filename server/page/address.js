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

/**
 * Changes some values; null removes one. It adds nothing to the browser's history, and fires no event.
 * @param {Record<string, string | number | string[] | null>} changes
 */
export function set(changes, toTab = tab()) {
  const { query } = parts();
  for (const [name, value] of Object.entries(changes)) {
    query.delete(name);
    for (const item of [value ?? []].flat()) query.append(name, String(item));
  }
  history.replaceState(null, "", query.size > 0 ? `#${toTab}?${query}` : `#${toTab}`);
}
