// Stores the state of the map page in the URL fragment, beside MapLibre's own `map=` parameter.

/**
 * Returns the fragment parameter `name`, or `null` if it is absent.
 * @param {string} name
 */
export function readState(name) {
  return new URLSearchParams(location.hash.slice(1)).get(name);
}

/**
 * Sets the fragment parameter `name`, or removes it if `value` is `null`, with no history entry.
 * @param {string} name
 * @param {string | null} value
 */
export function writeState(name, value) {
  const otherPairs = location.hash.slice(1).split("&").filter((pair) => pair && pair.split("=")[0] !== name);
  const pairs = value === null ? otherPairs : [...otherPairs, `${name}=${value}`];
  history.replaceState(history.state, "", `#${pairs.join("&")}`);
}
