// Reports what the map could not load. A missing tile looks like land outside every hazard zone, so
// the whole map is hatched while a layer that failed is switched on.

import { listToggles } from "./layers.js";

/** @typedef {import("maplibre-gl").Map} MapLibreMap */

const PROTOCOL = "checked";
const TILE_TIMEOUT_MS = 30_000;
const RETRY_INTERVAL_MS = 5000;
/** Matches this server's tile URLs: `/tiles/{layer}~{release}/{z}/{x}/{y}`. */
const LAYER_TILE_URL = /\/tiles\/[^/]+~[^/]+\/\d+\/\d+\/\d+$/;

const overlay = /** @type {HTMLElement} */ (document.getElementById("failure"));
const message = /** @type {HTMLElement} */ (overlay.querySelector("p"));

/** @param {string | null} text The message, or `null` to remove the overlay. */
function setOverlay(text) {
  overlay.hidden = text === null;
  // The text is set only if it differs, since a screen reader announces each assignment.
  if (message.textContent !== (text ?? "")) message.textContent = text;
}

/** @param {unknown} error */
export function showStartFailure(error) {
  setOverlay(`${message.dataset.map} ${error}`);
}

/**
 * Fetches `url`, and rejects unless the status is a success.
 * @param {string} url
 * @param {AbortSignal} [signal]
 */
export async function fetchOrThrow(url, signal) {
  const response = await fetch(url, { signal });
  if (!response.ok) throw new Error(`${url} returned status ${response.status}`);
  return response;
}

/**
 * MapLibre draws a tile with status 404 as an empty one, and waits for a stalled one indefinitely.
 * Through this protocol both are errors. The server returns 204 for an empty tile.
 * @param {typeof import("maplibre-gl")} maplibre
 * @returns {import("maplibre-gl").RequestTransformFunction} Routes the server's tiles through the protocol.
 */
export function registerTileProtocol(maplibre) {
  const prefix = `${PROTOCOL}://`;
  maplibre.addProtocol(PROTOCOL, async ({ url }, { signal }) => {
    const timeout = AbortSignal.timeout(TILE_TIMEOUT_MS);
    try {
      const response = await fetchOrThrow(url.slice(prefix.length), AbortSignal.any([signal, timeout]));
      return { data: await response.arrayBuffer() };
    } catch (error) {
      // MapLibre ignores an abort, which is correct only if it requested the abort.
      throw signal.aborted ? error : new Error(String(error), { cause: error });
    }
  });
  // The basemap's tiles are images, and bypass the protocol.
  return (url) => ({ url: LAYER_TILE_URL.test(url) ? prefix + url : url });
}

/**
 * Replaces a source and its layers, in their order. With `setTiles`, a tile that has failed would
 * never finish loading.
 * @param {MapLibreMap} map
 * @param {string} sourceId
 * @param {string[]} tiles The new URL templates.
 */
function replaceSource(map, sourceId, tiles) {
  const { sources, layers } = map.getStyle();
  const sourceLayers = layers.filter((layer) => "source" in layer && layer.source === sourceId);
  for (const layer of sourceLayers) map.removeLayer(layer.id);
  map.removeSource(sourceId);
  map.addSource(sourceId, { .../** @type {import("maplibre-gl").VectorSourceSpecification} */ (sources[sourceId]), tiles });
  for (const layer of sourceLayers.toReversed()) map.addLayer(layer, layers[layers.indexOf(layer) + 1]?.id);
}

/**
 * Shows which layers have failed, and loads them again until they work.
 * @param {MapLibreMap} map
 * @param {string[]} initiallyFailed The sources whose archives the server could not read.
 */
export function watchFailures(map, initiallyFailed) {
  const failedSources = new Set(initiallyFailed);
  /** @type {Set<string>} The failed sources that are loading again, with no error so far. */
  const reloadingSources = new Set();

  function renderFailures() {
    /** @type {string[]} */
    const titles = [];
    for (const { element, title, source, isShown } of listToggles()) {
      const isFailed = failedSources.has(source);
      /** @type {HTMLElement} */ (element.querySelector(".failed")).hidden = !isFailed;
      if (isFailed && isShown) titles.push(title);
    }
    setOverlay(titles.length > 0 ? (message.dataset.layers ?? "").replace("{}", () => titles.join(", ")) : null);
  }

  /**
   * Reloads a source from its TileJSON. That names the live release, so this also recovers after the
   * previous release was deleted.
   * @param {string} sourceId
   */
  async function reloadSource(sourceId) {
    const response = await fetchOrThrow(`/tiles/${encodeURIComponent(sourceId)}`, AbortSignal.timeout(RETRY_INTERVAL_MS));
    const { tiles } = await response.json();
    replaceSource(map, sourceId, tiles);
    reloadingSources.add(sourceId);
  }

  map.on("error", (event) => {
    const sourceId = "sourceId" in event ? String(event.sourceId) : null;
    // Offline, the map is usable without its basemap.
    if (sourceId === "_basemap") return;
    console.error(event.error);
    if (sourceId === null) return;
    failedSources.add(sourceId);
    reloadingSources.delete(sourceId);
    renderFailures();
  });
  map.on("idle", () => {
    for (const sourceId of reloadingSources) failedSources.delete(sourceId);
    reloadingSources.clear();
    renderFailures();
  });
  map.on("styledata", renderFailures);
  setInterval(() => {
    for (const sourceId of failedSources) {
      // A source that still fails stays in the set.
      if (!reloadingSources.has(sourceId)) reloadSource(sourceId).catch(() => {});
    }
  }, RETRY_INTERVAL_MS);
  renderFailures();
}
