// Drives the demo's map in Chromium. Usage: node map.js URL

import assert from "node:assert/strict";
import { runInBrowser } from "./browser.js";

const [url] = process.argv.slice(2);

await runInBrowser(url, async ({ page, errors, countPixels, waitUntil }) => {
  const TOWN_COLOR = "ecc3b8";
  const RIVER_COLOR = "8fc1e3";
  await page.goto(`${url}/#map=12.5/35.8296/139.5562&layers=landuse:100`);
  await waitUntil("the town and the river are drawn", async () => (await countPixels(TOWN_COLOR)) > 10000 && (await countPixels(RIVER_COLOR)) > 3000);
  await page.waitForSelector("#map[aria-busy=false]");
  const latestTownPixelCount = await countPixels(TOWN_COLOR);
  await page.getByRole("slider", { name: "Year" }).press("Home");
  await waitUntil("the town is smaller in 1976", async () => (await countPixels(TOWN_COLOR)) < latestTownPixelCount / 1.5 && (await countPixels(RIVER_COLOR)) > 3000);
  assert.match(page.url(), /layers=landuse@1976:100/);
  assert.ok(await page.locator(".maplibregl-ctrl-attrib").getByText("Synthetic data").isVisible());

  await page.getByRole("link", { name: "日本語" }).click();
  await page.getByLabel("土地利用細分メッシュ").waitFor();
  await waitUntil("the selected view persists after a change of language", async () => (await page.locator("output").innerText()) === "1976");
  await page.getByLabel("土地利用細分メッシュ").uncheck();
  await page.getByRole("checkbox", { name: "地価" }).check();
  await page.locator("[data-layer=land-price] .opacity").press("End");
  await waitUntil("land prices are drawn and land use is hidden", async () => (await countPixels("eeae62")) > 100 && (await countPixels(RIVER_COLOR)) === 0);
  await page.getByRole("checkbox", { name: "地価" }).uncheck();
  await page.getByRole("checkbox", { name: "建物" }).check();

  await page.getByRole("combobox", { name: "検索" }).fill("架空たわー");
  await page.getByRole("option", { name: "架空タワー" }).waitFor();
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  const heading = page.locator("#report h1", { hasText: "架空タワー" });
  await heading.waitFor();
  await page.keyboard.press("Escape");
  await heading.waitFor({ state: "hidden" });
  await waitUntil("the map has moved to the tower", () => page.url().includes("map=17/"));
  await waitUntil("a click on the tower gives its report", async () => {
    await page.locator("#map").click({ position: { x: 500, y: 310 } });
    await page.waitForSelector("#report[aria-busy=false]");
    return heading.isVisible();
  });
  await page.getByRole("link", { name: "建物のページ" }).click();
  await page.waitForURL("**/assets/*");
  assert.equal(await page.innerText("h1"), "架空タワー");
  assert.ok((await page.locator("svg.chart").count()) >= 3);
  await page.getByRole("link", { name: "English" }).click();
  await page.getByRole("heading", { name: "Hazards" }).waitFor();

  await page.setViewportSize({ width: 360, height: 700 });
  for (const path of [new URL(page.url()).pathname, "/search?q=本町", "/areas/11999", "/changes", "/"]) {
    await page.goto(url + path);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${path} fits a phone`);
  }
  assert.deepEqual(errors, []);
});
