// The site report panel beside the map. The server renders and escapes its HTML.

import { readState, writeState } from "./state.js";

const panel = /** @type {HTMLElement} */ (document.getElementById("report"));
const content = /** @type {HTMLElement} */ (panel.querySelector("div"));
const closeButton = /** @type {HTMLElement} */ (panel.querySelector("button"));

/**
 * Opens the panel on a map click, on a search suggestion, and from the URL fragment.
 * @param {typeof import("maplibre-gl")} maplibre
 * @param {import("maplibre-gl").Map} map
 */
export function connectReport(maplibre, map) {
  const marker = new maplibre.Marker({ color: "#b4532a", scale: 0.8 });
  let requestController = new AbortController();

  /**
   * Places the marker, and loads the report into the panel.
   * @param {{ lat: number, lng: number }} position
   * @param {string} [place] The asset ID or the address, if the user selected one and not a position.
   */
  async function openReport({ lat, lng }, place) {
    requestController.abort();
    requestController = new AbortController();
    const { signal } = requestController;
    const latitude = lat.toFixed(7);
    const longitude = lng.toFixed(7);
    marker.setLngLat([lng, lat]).addTo(map);
    writeState("at", `${latitude},${longitude}`);
    writeState("place", place ? encodeURIComponent(place) : null);
    panel.hidden = false;
    panel.setAttribute("aria-busy", "true");
    try {
      const query = new URLSearchParams(place ? { q: place } : { lat: latitude, lon: longitude });
      const response = await fetch(`/at?${query}`, { signal, headers: { accept: "text/html" } });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const main = page.querySelector("main");
      if (!main) throw new Error(`/at returned status ${response.status}`);
      content.replaceChildren(...main.children);
      content.querySelector("h1")?.focus();
      panel.scrollTop = 0;
    } catch (error) {
      if (signal.aborted) return;
      content.replaceChildren(`${panel.dataset.failure} ${error}`);
    }
    panel.setAttribute("aria-busy", "false");
  }

  function hideReport() {
    requestController.abort();
    marker.remove();
    panel.hidden = true;
    content.replaceChildren();
    writeState("at", null);
    writeState("place", null);
  }

  function closeReport() {
    hideReport();
    map.getCanvas().focus();
  }

  /**
   * Opens the report for the feature at a screen position. In a tilted view a tall building covers
   * land behind it, so the report is for the building and not for the position on the ground.
   * @param {import("maplibre-gl").Point} point
   */
  function openReportAt(point) {
    const [feature] = map.queryRenderedFeatures(point);
    const geometry = feature?.geometry;
    if (geometry?.type === "Point") return openReport(maplibre.LngLat.convert([geometry.coordinates[0], geometry.coordinates[1]]));
    if (feature?.source !== "buildings") return openReport(map.unproject(point));
    /** @type {number[][]} */
    const vertices = geometry.type === "Polygon" ? geometry.coordinates[0] : geometry.type === "MultiPolygon" ? geometry.coordinates[0][0] : [];
    const footprintBounds = vertices.reduce((bounds, [lng, lat]) => bounds.extend([lng, lat]), new maplibre.LngLatBounds());
    return openReport(footprintBounds.getCenter(), feature.properties.id);
  }

  function loadReportFromUrl() {
    const [lat, lng] = readState("at")?.split(",").map(Number) ?? [];
    if (Math.abs(lat) <= 90 && Number.isFinite(lng)) openReport({ lat, lng }, readState("place") ?? undefined);
    else if (!panel.hidden) hideReport();
  }

  map.on("click", ({ point }) => openReportAt(point));
  map.getCanvas().addEventListener("keydown", ({ key }) => key === "Enter" && openReportAt(map.project(map.getCenter())));
  closeButton.addEventListener("click", closeReport);
  panel.addEventListener("keydown", ({ key }) => key === "Escape" && closeReport());
  document.addEventListener("suggestion", (event) => {
    const { lat, lon, place } = /** @type {CustomEvent<import("./search.js").Suggestion>} */ (event).detail;
    if (lat === null || lon === null) return;
    event.preventDefault();
    // On a phone the report covers the lower half.
    const offset = /** @type {[number, number]} */ ([0, place && innerWidth < 720 ? -innerHeight / 4 : 0]);
    map.flyTo({ center: [lon, lat], zoom: place ? 17 : 15, maxDuration: 2000, offset });
    if (place) openReport({ lat, lng: lon }, place);
    else hideReport();
  });
  addEventListener("hashchange", loadReportFromUrl);
  loadReportFromUrl();
}
