// Tests the report panel beside the map. Usage: node map-panel.js URL
// The server has 公民館, whose centroid is inside 倉庫, and 架空市本町1丁目2, which has no number 99.

import assert from "node:assert/strict";
import { runInBrowser } from "./browser.js";

const [url] = process.argv.slice(2);

await runInBrowser(url, async ({ page, errors }) => {
  const selectSuggestion = async (text, option) => {
    await page.getByRole("combobox", { name: "Search" }).fill(text);
    await page.getByRole("option", { name: option }).first().click();
  };
  const heading = page.locator("#report h1");

  await page.goto(url);
  await page.waitForSelector("#map[aria-busy=false]");
  await selectSuggestion("公民館", "公民館");
  assert.equal(await heading.innerText(), "公民館");
  await page.getByRole("link", { name: "Open as a page" }).click();
  await page.waitForURL("**/at?*");
  assert.equal(await page.innerText("h1"), "公民館");
  await page.getByRole("link", { name: "On the map" }).click();
  assert.equal(await heading.innerText(), "公民館");

  await selectSuggestion("架空市本町1-2-99", "本町");
  await page.locator("#report").waitFor({ state: "hidden" });
  assert.doesNotMatch(page.url(), /place=|at=/);
  assert.deepEqual(errors, []);
});
