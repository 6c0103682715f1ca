// The layer toggles of the map. A view is one edition of a layer, or one kind of feature in it. The
// fragment parameter `layers=landuse@1976:70,buildings:100` lists each visible view with its opacity
// in percent.

import { readState, writeState } from "./state.js";

/**
 * Finds the controls of one layer's toggle.
 * @param {HTMLElement} element
 */
function createToggle(element) {
  return {
    element,
    viewIds: (element.dataset.views ?? "").trim().split(" "),
    checkbox: /** @type {HTMLInputElement} */ (element.querySelector("[type=checkbox]")),
    viewInput: /** @type {HTMLInputElement | HTMLSelectElement | null} */ (element.querySelector(".view")),
    opacityInput: /** @type {HTMLInputElement} */ (element.querySelector(".opacity")),
  };
}

/** @typedef {ReturnType<typeof createToggle>} Toggle */

/**
 * @param {Element} parent
 * @param {string} selector
 */
const queryAll = (parent, selector) => /** @type {HTMLElement[]} */ ([...parent.querySelectorAll(selector)]);

const toggles = queryAll(document.body, ".switch").map(createToggle);

/** @param {Toggle} toggle */
const getSelectedIndex = (toggle) => Number(toggle.viewInput?.value ?? 0);

/** @param {Toggle} toggle */
const getSelectedViewId = (toggle) => toggle.viewIds[getSelectedIndex(toggle)];

/** Returns each toggle's title, the map source of its selected view, and whether it is checked. */
export function listToggles() {
  return toggles.map((toggle) => ({
    element: toggle.element,
    title: toggle.checkbox.parentElement?.textContent?.trim() ?? "",
    source: getSelectedViewId(toggle).split("/")[0],
    isShown: toggle.checkbox.checked,
  }));
}

/**
 * The opacity property for each type of style layer. Fills fade as a whole layer, so that the colors
 * of overlapping zones do not blend.
 * @type {Record<string, string>}
 */
const OPACITY_PROPERTIES = {
  fill: "fill-layer-opacity",
  line: "line-opacity",
  circle: "circle-opacity",
  "fill-extrusion": "fill-extrusion-opacity",
};

/**
 * Updates the map's style layers and the legend to match the controls of `toggle`.
 * @param {import("maplibre-gl").Map} map
 * @param {Toggle} toggle
 */
function applyToggle(map, toggle) {
  for (const id of map.getLayersOrder()) {
    const layer = map.getLayer(id);
    const { view = "" } = /** @type {{ view?: string }} */ (layer?.metadata ?? {});
    if (!layer || !toggle.viewIds.includes(view)) continue;
    const isVisible = toggle.checkbox.checked && view === getSelectedViewId(toggle);
    map.setLayoutProperty(id, "visibility", isVisible ? "visible" : "none");
    map.setPaintProperty(id, /** @type {"fill-opacity"} */ (OPACITY_PROPERTIES[layer.type]), Number(toggle.opacityInput.value) / 100);
  }
  for (const options of queryAll(toggle.element, ".options")) options.hidden = !toggle.checkbox.checked;
  queryAll(toggle.element, ".legend").forEach((legend, index) => {
    legend.hidden = index !== getSelectedIndex(toggle);
    if (legend.hidden) return;
    for (const yearOutput of queryAll(toggle.element, "output")) yearOutput.textContent = legend.dataset.label ?? "";
    toggle.viewInput?.setAttribute("aria-valuetext", legend.dataset.label ?? "");
  });
}

/** Sets the controls from the URL fragment, if it has the parameter `layers`. */
function loadTogglesFromUrl() {
  const entries = readState("layers")?.split(",").map((entry) => entry.split(":"));
  if (!entries) return;
  for (const toggle of toggles) {
    const [viewId, opacity] = entries.find(([name]) => toggle.viewIds.includes(name) || name === toggle.element.dataset.layer) ?? [];
    toggle.checkbox.checked = viewId !== undefined;
    if (toggle.viewInput && viewId && toggle.viewIds.includes(viewId)) toggle.viewInput.value = String(toggle.viewIds.indexOf(viewId));
    if (opacity) toggle.opacityInput.value = opacity;
  }
}

function saveTogglesToUrl() {
  const checkedToggles = toggles.filter((toggle) => toggle.checkbox.checked);
  writeState("layers", checkedToggles.map((toggle) => `${getSelectedViewId(toggle)}:${toggle.opacityInput.value}`).join(","));
}

/**
 * Keeps the toggles, the map and the URL fragment synchronized.
 * @param {import("maplibre-gl").Map} map
 */
export function connectToggles(map) {
  const applyUrl = () => {
    loadTogglesFromUrl();
    for (const toggle of toggles) applyToggle(map, toggle);
  };
  const updateZoomHints = () => {
    for (const { element } of toggles) {
      for (const hint of queryAll(element, ".far")) hint.hidden = map.getZoom() >= Number(element.dataset.minZoom);
    }
  };
  for (const toggle of toggles) {
    toggle.element.addEventListener("input", () => applyToggle(map, toggle));
    toggle.element.addEventListener("change", saveTogglesToUrl);
  }
  addEventListener("hashchange", applyUrl);
  map.on("zoomend", updateZoomHints);
  applyUrl();
  updateZoomHints();
}
