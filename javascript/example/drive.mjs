// Drives the vans, and serves the page. Its arguments are the depot's URL and the page's address.

import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { setInterval } from "node:timers/promises";
import { connect } from "contrada";
import { ROADS, TOWNS } from "./roads.js";

const [depot = "http://127.0.0.1:8470", address = "127.0.0.1:8000"] = process.argv.slice(2);
const [host, port] = address.split(":");
const DEGREES_PER_SECOND = 0.004;

const client = await connect(depot, { name: "vans" });

createServer(async (request, response) => {
  const path = request.url.split("?")[0];
  const [, isPackage, name = "index.html"] = path.match(/^\/(contrada\/)?(\w+\.js)$/) ?? [];
  const folder = isPackage ? import.meta.resolve("contrada") : import.meta.url;
  const body = await readFile(new URL(name, folder)).catch(() => null);
  const type = name.endsWith(".js") ? "text/javascript" : "text/html";
  response.writeHead(body ? 200 : 404, { "content-type": `${type}; charset=utf-8` }).end(body);
}).listen(Number(port), host, () => console.error(`open http://${address}/`));

const vans = Array.from({ length: 120 }, (_, number) => {
  const [from, to] = ROADS[number % ROADS.length];
  const cargo = ["wine", "oil", "cheese"][number % 3];
  return { van: `van-${number}`, cargo, from, to, done: Math.random() };
});

function drive(van) {
  const [[lat, lon], [toLat, toLon]] = [TOWNS[van.from], TOWNS[van.to]];
  const place = { lat: lat + (toLat - lat) * van.done, lon: lon + (toLon - lon) * van.done };
  van.done += DEGREES_PER_SECOND / Math.hypot(toLat - lat, toLon - lon);
  if (van.done >= 1) {
    const roads = ROADS.filter((road) => road.includes(van.to));
    const road = roads[Math.floor(Math.random() * roads.length)];
    Object.assign(van, { from: van.to, to: road.find((town) => town !== van.to), done: 0 });
  }
  return client.publish({ van: van.van, cargo: van.cargo, ...place }, { retainKey: van.van });
}

await Promise.all(vans.map(drive));
for await (const _ of setInterval(1000)) await Promise.all(vans.map(drive));
