// Reads the demo's server with the PMTiles client and the official MCP client.
// Usage: node clients.js URL PROGRAM, in the directory that has tochi-demo.

import assert from "node:assert/strict";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { PMTiles } from "pmtiles";

const [url, program] = process.argv.slice(2);

const archive = new PMTiles(`${url}/tiles/buildings.pmtiles`);
const [z, x, y] = [15, 29086, 12886];
const tile = await archive.getZxy(z, x, y);
assert.deepEqual(Buffer.from(tile.data), Buffer.from(await (await fetch(`${url}/tiles/buildings/${z}/${x}/${y}`)).arrayBuffer()));
assert.equal((await archive.getMetadata()).vector_layers[0].id, "buildings");

const transports = [
  new StreamableHTTPClientTransport(new URL(`${url}/mcp`)),
  new StdioClientTransport({ command: program, args: ["mcp", "--data", "tochi-demo"] }),
];
for (const transport of transports) {
  const client = new Client({ name: "a test", version: "1" });
  await client.connect(transport);
  const { tools } = await client.listTools();
  assert.ok(tools.length === 7 && tools.every((tool) => tool.annotations.readOnlyHint && tool.description));

  const callTool = (name, args) => client.callTool({ name, arguments: args });
  const [{ id }] = (await callTool("search", { query: "架空タワー" })).structuredContent.results;
  assert.deepEqual((await callTool("building", { id })).structuredContent, await (await fetch(`${url}/api/buildings/${id}`)).json());
  const report = await callTool("site_report", { place: "架空タワー" });
  assert.equal(report.structuredContent.building.id, id);
  assert.match(report.content[0].text, /Not assessed: active faults/);
  assert.match(report.content[0].text, /chance of intensity 6 Lower/);
  assert.equal((await callTool("history", { id })).structuredContent.versions[0].kind, "created");
  assert.equal((await callTool("address", { address: "架空市本町1-1-1" })).structuredContent.level, "house");
  assert.equal((await callTool("area", {})).structuredContent.parts[0].code, "11");
  assert.equal((await callTool("changes", { limit: 2 })).structuredContent.next, 2);
  assert.ok((await callTool("site_report", { place: "架空市本町一丁目" })).isError);
  await client.close();
}
