// Chromium for the tests of the map, with access to one origin only.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import path from "node:path";
import { chromium } from "playwright-core";

/**
 * Runs `test` on a new page. `errors` collects its errors and its requests to any origin but `url`.
 */
export async function runInBrowser(url, test) {
  const candidatePaths = process.env.PATH.split(path.delimiter).map((directory) => path.join(directory, "chromium"));
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM ?? candidatePaths.find((file) => existsSync(file)),
    args: ["--enable-unsafe-swiftshader"],
  });
  try {
    const page = await browser.newPage({ viewport: { width: 1000, height: 700 } });
    const errors = [];
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
    await page.route(
      (requestUrl) => requestUrl.origin !== url,
      (route) => {
        errors.push(`requested ${route.request().url()}`);
        return route.abort();
      },
    );

    /** Counts the pixels of the map that have `color`, given in hexadecimal. */
    const countPixels = async (color) => {
      const png = await page.screenshot({ clip: { x: 300, y: 60, width: 640, height: 580 } });
      return page.evaluate(
        async ([bytes, rgb]) => {
          const image = await createImageBitmap(new Blob([new Uint8Array(bytes)]));
          const canvas = new OffscreenCanvas(image.width, image.height).getContext("2d");
          canvas.drawImage(image, 0, 0);
          const { data } = canvas.getImageData(0, 0, image.width, image.height);
          return new Uint32Array(data.buffer).filter((pixel) => (pixel & 0xffffff) === rgb).length;
        },
        [[...png], Buffer.from(color, "hex").readUIntLE(0, 3)],
      );
    };
    const waitUntil = async (description, condition) => {
      for (let attempt = 0; attempt < 120; attempt += 1) {
        if (await condition()) return;
        await page.waitForTimeout(250);
      }
      assert.fail(`${description}; ${errors}`);
    };
    await test({ page, errors, countPixels, waitUntil });
  } finally {
    await browser.close();
  }
}
