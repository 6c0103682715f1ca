// The entry point of the map page. It loads MapLibre and /style.json, and connects the panels.

import { fetchOrThrow, registerTileProtocol, showStartFailure, watchFailures } from "./failures.js";
import { connectToggles } from "./layers.js";
import { connectReport } from "./report.js";

/**
 * @typedef {{ url: string, integrity: string }} AssetLink
 * @typedef {object} Config
 * @property {string[]} failedSources The sources whose archives the server cannot read.
 * @property {AssetLink} library
 * @property {AssetLink} worker
 * @property {[number, number] | null} home The initial center, if there are buildings.
 * @property {[number, number, number, number] | null} bounds The bounds of the first layer.
 */

/** @type {[number, number, number, number]} */
const JAPAN_BOUNDS = [123, 24, 146, 46];

const container = /** @type {HTMLElement} */ (document.getElementById("map"));
/** @type {Config} */
const config = JSON.parse(container.dataset.config ?? "");

/**
 * Fetches a script, verifies its hash, and returns a blob URL for it.
 * @param {AssetLink} link
 */
async function fetchVerifiedScript({ url, integrity }) {
  const response = await fetch(url, { integrity });
  return URL.createObjectURL(new Blob([await response.arrayBuffer()], { type: "text/javascript" }));
}

async function startMap() {
  const [library, worker, styleResponse] = await Promise.all([fetchVerifiedScript(config.library), fetchVerifiedScript(config.worker), fetchOrThrow("/style.json")]);
  const style = await styleResponse.json();
  /** @type {typeof import("maplibre-gl")} */
  const maplibre = await import(library);
  maplibre.setWorkerUrl(worker);

  const initialView = config.home ? { center: config.home, zoom: 15, pitch: 45 } : { bounds: config.bounds ?? JAPAN_BOUNDS, fitBoundsOptions: { padding: 40 } };
  const transformRequest = registerTileProtocol(maplibre);
  const map = new maplibre.Map({ container, style, transformRequest, hash: "map", renderWorldCopies: false, attributionControl: false, ...initialView });
  map.addControl(new maplibre.AttributionControl({ compact: false }));
  map.addControl(new maplibre.NavigationControl({ visualizePitch: true }));
  map.addControl(new maplibre.ScaleControl(), "bottom-right");
  map.on("dataloading", () => container.setAttribute("aria-busy", "true"));
  map.on("idle", () => container.setAttribute("aria-busy", "false"));
  watchFailures(map, config.failedSources);

  await map.once("style.load");
  connectToggles(map);
  connectReport(maplibre, map);
}

if (matchMedia("(width < 720px)").matches && !document.querySelector(".empty")) {
  document.getElementById("layers")?.removeAttribute("open");
}
startMap().catch(showStartFailure);
