// Tests the map when data fails to load. Usage: node map-failures.js URL ARCHIVE
// The server has a tsunami layer, whose ARCHIVE has been renamed to ARCHIVE.moved.

import assert from "node:assert/strict";
import { renameSync } from "node:fs";
import { runInBrowser } from "./browser.js";

const [url, archive] = process.argv.slice(2);
const BACKGROUND_COLOR = "f3f1ec";
const TILE_URL_PATTERN = /\/tiles\/tsunami~.*\/\d+$/;

await runInBrowser(url, async ({ page, countPixels, waitUntil }) => {
  const alert = page.getByRole("alert");
  const assertFailureIsShown = async (text) => {
    await alert.filter({ hasText: text }).waitFor();
    assert.equal(await countPixels(BACKGROUND_COLOR), 0);
  };
  const assertRecovers = async () => {
    await alert.waitFor({ state: "hidden" });
    // The zone covers about 70,000 of the 371,200 pixels.
    await waitUntil("the zone is drawn over the background", async () => {
      const backgroundPixelCount = await countPixels(BACKGROUND_COLOR);
      return backgroundPixelCount > 200_000 && backgroundPixelCount < 320_000;
    });
  };

  await page.goto(`${url}/#map=15/36.002/139.503`);
  await assertFailureIsShown(/Failed to load: Tsunami/);
  await page.getByRole("checkbox", { name: "Tsunami" }).uncheck();
  await alert.waitFor({ state: "hidden" });
  assert.ok(await page.locator("[data-layer=tsunami]").getByText("failed to load").isVisible());
  await page.getByRole("checkbox", { name: "Tsunami" }).check();
  await assertFailureIsShown(/Failed to load: Tsunami/);
  renameSync(`${archive}.moved`, archive);
  await assertRecovers();

  for (const failRequest of [(route) => route.fulfill({ status: 404 }), (route) => route.abort(), (route) => route.fulfill({ body: "<html>Sign in</html>" })]) {
    await page.route(TILE_URL_PATTERN, failRequest);
    await page.reload();
    await assertFailureIsShown(/Failed to load: Tsunami/);
    await page.unroute(TILE_URL_PATTERN);
    await assertRecovers();
  }

  await page.route("**/style.json", (route) => route.fulfill({ status: 503 }));
  await page.reload();
  await assertFailureIsShown(/The map could not start/);
});
