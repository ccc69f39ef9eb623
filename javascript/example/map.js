import { connect } from "contrada";
import { ROADS, TOWNS } from "./roads.js";

const OFFICE = new URLSearchParams(location.search).get("broker") ?? "http://127.0.0.1:8471";
const IN_SIGHT = "lat BETWEEN :south AND :north\nAND lon BETWEEN :west AND :east";
/** A degree of longitude is this much shorter here than one of latitude. */
const NARROWING = Math.cos((43.5 * Math.PI) / 180);

const svg = document.querySelector("svg");
const byId = (id) => document.getElementById(id);
/** `scale` is in pixels for a degree of latitude. */
const camera = { lat: 43.48, lon: 11.1, scale: Math.min(innerHeight, innerWidth / 1.3) };
let view = null;
let isDue = false;
let isUpdating = false;

// The subscription

async function watch() {
  const onStatus = ({ broker, reason }) => {
    byId("status").textContent = broker ? `from ${broker}` : `Offline: ${reason}`;
  };
  const client = await connect(OFFICE, { name: "map", wait: false, onStatus });
  view = await client.view(IN_SIGHT, { params: area() });
  follow();
  for await (const _ of view.changes()) redraw();
}

/** One update at a time. If the map has moved meanwhile, another follows. */
async function follow() {
  if (!view || isUpdating) return;
  isUpdating = true;
  const params = area();
  await view.update(IN_SIGHT, { params }).catch(fail);
  byId("area").textContent = IN_SIGHT.replace(/:(\w+)/g, (_, name) => params[name].toFixed(3));
  isUpdating = false;
  if (JSON.stringify(params) !== JSON.stringify(area())) follow();
}

function fail(error) {
  byId("status").textContent = error.message;
}

// The map

function area() {
  const [north, west] = placeAt(0, 0);
  const [south, east] = placeAt(innerWidth, innerHeight);
  return { south, north, west, east };
}

/** @returns {[lat: number, lon: number]} */
function placeAt(x, y) {
  const { lat, lon, scale } = camera;
  return [lat - (y - innerHeight / 2) / scale, lon + (x - innerWidth / 2) / scale / NARROWING];
}

function pointOf([lat, lon]) {
  const x = innerWidth / 2 + (lon - camera.lon) * camera.scale * NARROWING;
  return [x, innerHeight / 2 - (lat - camera.lat) * camera.scale];
}

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function draw() {
  isDue = false;
  const roads = ROADS.map(([from, to]) => {
    const [[x1, y1], [x2, y2]] = [pointOf(TOWNS[from]), pointOf(TOWNS[to])];
    return shape("line", { x1, y1, x2, y2 });
  });
  const towns = Object.entries(TOWNS).map(([name, place]) => {
    const [x, y] = pointOf(place);
    return shape("text", { x, y: y - 12 }, name);
  });
  const vans = [...(view?.rows.values() ?? [])].map(({ attributes: { van, cargo, lat, lon } }) => {
    const [cx, cy] = pointOf([lat, lon]);
    return shape("circle", { cx, cy, r: 6, class: cargo }, shape("title", {}, van));
  });
  byId("ground").replaceChildren(...roads);
  byId("vans").replaceChildren(...vans, ...towns);
  byId("count").textContent = `${vans.length} in sight`;
}

function redraw() {
  if (!isDue) requestAnimationFrame(draw);
  isDue = true;
}

/** Put a place under a point of the window. */
function move([lat, lon], x, y) {
  const [oldLat, oldLon] = placeAt(x, y);
  camera.lat += lat - oldLat;
  camera.lon += lon - oldLon;
  redraw();
  follow();
}

function zoom(factor, x = innerWidth / 2, y = innerHeight / 2) {
  const place = placeAt(x, y);
  camera.scale = Math.min(Math.max(camera.scale * factor, 100), 50_000);
  move(place, x, y);
}

svg.onpointerdown = ({ pointerId, clientX, clientY }) => {
  const held = placeAt(clientX, clientY);
  svg.setPointerCapture(pointerId);
  svg.onpointermove = (event) => move(held, event.clientX, event.clientY);
};
svg.onpointerup = svg.onpointercancel = () => (svg.onpointermove = null);
svg.onwheel = (event) => {
  event.preventDefault();
  zoom(2 ** (-event.deltaY / 400), event.clientX, event.clientY);
};
byId("in").onclick = () => zoom(2);
byId("out").onclick = () => zoom(1 / 2);
addEventListener("resize", () => zoom(1));

redraw();
watch().catch(fail);
