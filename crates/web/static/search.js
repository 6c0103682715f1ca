// Shows suggestions under the search box. Without this script, the box is a plain form.

/**
 * @typedef {object} Suggestion
 * @property {string} label
 * @property {string} detail
 * @property {string} href
 * @property {string | null} place The asset ID or the address for which a site report can be requested.
 * @property {number | null} lat
 * @property {number | null} lon
 * @typedef {{ id: string, name: string | null, address: string | null, matched: string, lat: number | null, lon: number | null }} Hit
 * @typedef {Record<"prefecture" | "city" | "town" | "number" | "position_level", string | null> & Pick<Hit, "lat" | "lon">} Address
 */

const DEBOUNCE_MS = 150;
const MIN_QUERY_LENGTH = 2;
const input = /** @type {HTMLInputElement} */ (document.getElementById("q"));
const list = /** @type {HTMLElement} */ (document.getElementById("suggestions"));
/** @type {Suggestion[]} */
let suggestions = [];
let activeIndex = -1;
let debounceTimer = 0;
let requestController = new AbortController();

/**
 * @param {string} query
 * @param {AbortSignal} signal
 * @returns {Promise<Suggestion[]>}
 */
async function fetchSuggestions(query, signal) {
  /** @param {string} path */
  const fetchJson = async (path) => (await fetch(`${path}q=${encodeURIComponent(query)}`, { signal })).json();
  /** @type {[{ results?: Hit[] }, Address]} */
  const [{ results = [] }, addressMatch] = await Promise.all([fetchJson("/api/search?limit=8&"), fetchJson("/api/addresses?")]);
  const buildings = results.map(({ id, name, address, matched, lat, lon }) => {
    const label = name ?? matched;
    // List the matched text and the address, except where they repeat the label or each other.
    const detail = [...new Set([label, matched, address ?? id])].slice(1).join(" · ");
    return { label, detail, href: `/assets/${encodeURIComponent(id)}`, place: id, lat, lon };
  });
  const label = [addressMatch.prefecture, addressMatch.city, addressMatch.town, addressMatch.number].join("");
  const isListedAsBuilding = Boolean(addressMatch.number) && buildings.some((building) => building.label === label);
  if (!addressMatch.town || isListedAsBuilding) return buildings;
  const place = ["house", "lot"].includes(addressMatch.position_level ?? "") ? label : null;
  const href = `${place ? "/at" : "/search"}?q=${encodeURIComponent(label)}`;
  return [{ label, detail: "", href, place, lat: addressMatch.lat, lon: addressMatch.lon }, ...buildings];
}

/** @param {Suggestion[]} newSuggestions */
function showSuggestions(newSuggestions) {
  suggestions = newSuggestions;
  list.replaceChildren(
    ...newSuggestions.map((suggestion, index) => {
      const option = Object.assign(document.createElement("li"), { id: `suggestion-${index}`, role: "option", lang: "ja" });
      option.append(suggestion.label, Object.assign(document.createElement("small"), { textContent: suggestion.detail }));
      option.addEventListener("click", () => selectSuggestion(suggestion));
      return option;
    }),
  );
  list.hidden = newSuggestions.length === 0;
  input.ariaExpanded = String(!list.hidden);
  setActiveIndex(-1);
}

/** @param {number} index */
function setActiveIndex(index) {
  activeIndex = index;
  [...list.children].forEach((option, optionIndex) => (option.ariaSelected = String(optionIndex === index)));
  input.setAttribute("aria-activedescendant", list.children[index]?.id ?? "");
}

function dismissSuggestions() {
  clearTimeout(debounceTimer);
  requestController.abort();
  showSuggestions([]);
}

/**
 * Dispatches the event `suggestion`. The map page cancels it; any other page navigates to `href`.
 * @param {Suggestion} suggestion
 */
function selectSuggestion(suggestion) {
  input.value = suggestion.label;
  dismissSuggestions();
  if (document.dispatchEvent(new CustomEvent("suggestion", { detail: suggestion, cancelable: true }))) location.assign(suggestion.href);
}

input.addEventListener("input", () => {
  clearTimeout(debounceTimer);
  requestController.abort();
  requestController = new AbortController();
  const { signal } = requestController;
  const query = input.value.trim();
  if (query.length < MIN_QUERY_LENGTH) return showSuggestions([]);
  debounceTimer = setTimeout(() => fetchSuggestions(query, signal).then(showSuggestions, () => signal.aborted || showSuggestions([])), DEBOUNCE_MS);
});
input.addEventListener("keydown", (event) => {
  // While Japanese is being composed, these keys belong to the input method.
  if (event.isComposing || list.hidden) return;
  const count = suggestions.length;
  if (event.key === "ArrowDown") setActiveIndex((activeIndex + 1) % count);
  else if (event.key === "ArrowUp") setActiveIndex((Math.max(activeIndex, 0) + count - 1) % count);
  else if (event.key === "Enter" && activeIndex >= 0) selectSuggestion(suggestions[activeIndex]);
  else if (event.key === "Escape") dismissSuggestions();
  else return;
  event.preventDefault();
});
input.addEventListener("blur", dismissSuggestions);
// This keeps the focus in the input, whose blur event would remove a suggestion before it is clicked.
list.addEventListener("mousedown", (event) => event.preventDefault());

// The map's state is in the fragment, which the server cannot add to the language link.
const languageLink = /** @type {HTMLAnchorElement} */ (document.getElementById("language"));
languageLink.addEventListener("click", () => (languageLink.hash = location.hash));
