// The overlay as a picture, with an explanation drawn over it if there is one.

import { byId, classes, show, svg } from "./dom.js";
import { clearLinks, fit, isInside, touches } from "./fit.js";
import { arrange } from "./layout.js";
import { linkKey, own, peersDown } from "./overlay.js";
import { TabStop } from "./rows.js";
import { countOf, cut, perSecond, shortNames } from "./words.js";

const MOST_ROOMY_BROKERS = 14;
// The search for clear links takes time in proportion to the square of this.
const MOST_CLEARED_BROKERS = 24;
const LONGEST_NAME = 18;
const LONGEST_CALLOUT = 34;
const ROW_HEIGHT = 16;

const tabStop = new TabStop(byId("map"), () =>
  [".broker", ".link"].flatMap((kind) => [...byId("map").querySelectorAll(kind)].map((e) => [e])),
);

let shape = { graph: "", points: new Map() };
let placing = null;

export function drawMap(overlay, { here, selected, explanation }) {
  if (!overlay.brokers.size) return;
  const { boxes, frame, crowded } = place(overlay);
  // An explanation may be older than a failure.
  const hops = new Map(
    explanation?.hops
      .map((hop) => [linkKey(hop.from, hop.to), hop])
      .filter(([key]) => overlay.links.get(key)?.state === "active"),
  );
  const view = {
    boxes,
    frame,
    crowded,
    here,
    selected,
    explanation,
    hops,
    taken: [...boxes.values()],
  };
  const [brokers, links] = [[...overlay.brokers.values()], [...overlay.links.values()]];
  // Labels take the free places in turn, so the most telling go first.
  const callouts = brokers.map((broker) => callout(broker, view));
  const labels = links.map((link) => linkLabel(link, view));
  const map = byId("map");
  map.classList.toggle("crowded", crowded);
  map.setAttribute("width", frame.width);
  map.setAttribute("height", frame.height);
  const layers = [
    links.map((link) => wire(link, view)),
    labels,
    brokers.map((b) => box(b, view)),
    callouts,
  ];
  show(
    map,
    layers.map((layer) => svg("g", {}, layer)),
  );
  tabStop.refresh();
}

function place(overlay) {
  const names = [...overlay.brokers.keys()];
  const pairs = [...overlay.links.values()].map((link) => link.ends);
  const graph = JSON.stringify([names, pairs]);
  if (graph !== shape.graph) shape = { graph, points: arrange(names, pairs, shape.points) };
  const { offsetWidth: width, offsetHeight: height } = byId("map-frame");
  const key = `${width} ${height} ${graph}`;
  if (placing?.key !== key) placing = { key, ...bestPlacing({ width, height }, pairs) };
  return placing;
}

/** Large boxes if no link then runs under one. Otherwise small ones, on a taller map if need be. */
function bestPlacing(room, pairs) {
  const count = shape.points.size;
  const isClear = ({ boxes, frame }) => clearLinks(boxes, pairs, frame);
  const roomy = count <= MOST_ROOMY_BROKERS && placeIn(room, false);
  if (roomy && !roomy.scrolls && isClear(roomy)) return roomy;
  let best = null;
  for (const stretch of count <= MOST_CLEARED_BROKERS ? [1, 1.3, 1.7] : []) {
    best = placeIn({ ...room, height: room.height * stretch }, true);
    if (isClear(best)) break;
  }
  return best ?? placeIn(room, true);
}

function placeIn(room, crowded) {
  const texts = [...shortNames([...shape.points.keys()], LONGEST_NAME)];
  const sizes = new Map(texts.map(([name, text]) => [name, { text, ...boxSize(text, crowded) }]));
  const gap = crowded ? 10 : 22;
  const area = [...sizes.values()].reduce((sum, s) => sum + (s.width + gap) * (s.height + gap), 0);
  // Where the boxes would fill over half the frame, the map grows and scrolls.
  const growth = Math.max(1, Math.sqrt((2 * area) / (room.width * room.height || Infinity)));
  const frame = {
    width: Math.max(Math.floor(room.width * growth) - 1, 0),
    height: Math.max(Math.floor(room.height * growth) - 1, 0),
  };
  return { boxes: fit(shape.points, sizes, frame, gap), frame, crowded, scrolls: growth > 1 };
}

function boxSize({ length }, crowded) {
  if (crowded) return { width: Math.max(length * 7.2 + 14, 40), height: 22 };
  return { width: Math.max(length * 8.6 + 24, 124), height: 46 };
}

const rectangle = (name, { width, height }, rx) =>
  svg("rect", { class: name, x: -width / 2, y: -height / 2, width, height, rx });

const at = ({ x, y }) => `translate(${x} ${y})`;

const control = (key, label, selected) => ({
  "data-select": key,
  "aria-label": label,
  "aria-pressed": key === selected,
  role: "button",
  tabindex: -1,
});

function box(broker, { boxes, crowded, here, selected, explanation }) {
  const { name, facts, joined, retiring } = broker;
  const place = boxes.get(name);
  const verdict = facts && own(explanation?.brokers, name);
  const summary = summarise(broker, verdict, name === explanation?.origin);
  const kind = classes(
    "broker",
    name === here && "here",
    name === selected && "selected",
    !facts && "unreachable",
    retiring && "retiring",
    facts && isTroubled(facts) && "troubled",
    (verdict?.matching || verdict?.counting) && "reached",
  );
  const label = `${name}${joined ? " (joined)" : ""}: ${summary}`;
  const corner = joined ? place.height / 2 : crowded ? 6 : 9;
  return svg(
    "g",
    { class: kind, transform: at(place), ...control(name, `broker ${label}`, selected) },
    svg("title", {}, label),
    rectangle("ring", { width: place.width + 6, height: place.height + 6 }, corner + 3),
    rectangle("box", place, corner),
    svg("text", { class: "name", y: crowded ? 0 : -8 }, place.text),
    !crowded && svg("text", { class: "summary", y: 10 }, summary),
  );
}

const isTroubled = (facts) =>
  facts.trouble ||
  peersDown(facts).length > 0 ||
  facts.lagging.some((each) => each.catching_up_with.length);

function summarise({ facts, retiring, published }, verdict, isOrigin) {
  if (!facts) return "unreachable";
  if (retiring) return "retiring";
  if (facts.trouble) return "not ready";
  if (!verdict && peersDown(facts).length)
    return `${countOf(peersDown(facts).length, "peer")} down`;
  if (!verdict)
    return (
      countOf(facts.clients_listed, "client") + (published ? ` · ${perSecond(published)}` : "")
    );
  const reached = verdict.matching + verdict.counting;
  const total = reached + verdict.missing;
  if (!total) return isOrigin ? "published here" : "no subscriptions";
  return `${isOrigin ? "origin · " : "reaches "}${reached} of ${total}`;
}

function wire(link, { boxes, crowded, selected, hops }) {
  const hop = hops.get(link.key);
  const busiest = link.ways.reduce((a, b) => ((b.sent ?? 0) > (a.sent ?? 0) ? b : a));
  const { from, to } = hop?.crosses ? hop : busiest;
  const [a, b] = [boxes.get(from), boxes.get(to)];
  const line = (name, more) =>
    svg("line", { class: name, x1: a.x, y1: a.y, x2: b.x, y2: b.y, ...more });
  const isFlowing = link.state === "active" && (hop ? hop.crosses : busiest.sent > 0);
  const width = isFlowing ? Math.min(3 + Math.log10(1 + (hop ? 99 : busiest.sent)), 8) : 1.75;
  const label = `link ${link.ends.join(" to ")}: ${link.state}`;
  const kind = classes("link", link.state, hopClass(hop), link.key === selected && "selected");
  return svg(
    "g",
    { class: kind, ...control(link.key, label, selected) },
    svg("title", {}, label),
    line("halo"),
    line("wire", { "stroke-width": (width * (crowded ? 0.75 : 1)).toFixed(1) }),
    isFlowing && line("flow"),
  );
}

const hopClass = (hop) => hop && (hop.crosses ? "crossed" : "passed-over");

function labelRows(link, hop, crowded) {
  if (link.state === "down") return [{ text: "down" }];
  if (hop && crowded) return [];
  if (hop?.crosses || hop?.counting) return [{ text: hop.crosses ? "sent" : "totals", way: hop }];
  if (hop) return [{ text: "not sent" }];
  return link.ways.filter((way) => way.sent).map((way) => ({ text: perSecond(way.sent), way }));
}

function linkLabel(link, view) {
  const hop = view.hops.get(link.key);
  const rows = labelRows(link, hop, view.crowded);
  if (!rows.length) return null;
  const [a, b] = link.ends.map((name) => view.boxes.get(name));
  // The width ignores the digits, so that a label stays put as its rate changes.
  const size = { width: link.state === "down" ? 44 : 66, height: rows.length * ROW_HEIGHT + 4 };
  const [dx, dy] = [b.x - a.x, b.y - a.y];
  const length = Math.hypot(dx, dy) || 1;
  // On the wire if there is room, and else just beside it.
  const spots = (view.crowded ? [0] : [0, 12, -12, 24, -24]).flatMap((aside) =>
    [0.5, 0.4, 0.6, 0.3, 0.7].map((along) => ({
      x: a.x + dx * along - (dy / length) * aside,
      y: a.y + dy * along + (dx / length) * aside,
    })),
  );
  const spot = claim(spots, size, view);
  const row = ({ text, way }, position) => {
    const y = (position - (rows.length - 1) / 2) * ROW_HEIGHT;
    return [
      way && arrow(way, { x: 10 - size.width / 2, y }, view),
      svg("text", { x: way ? 7 : 0, y }, text),
    ];
  };
  const attributes = {
    class: classes("label", link.state, hopClass(hop)),
    "data-select": link.key,
  };
  return (
    spot && svg("g", { ...attributes, transform: at(spot) }, rectangle("", size, 6), rows.map(row))
  );
}

function arrow({ from, to }, spot, { boxes }) {
  const [a, b] = [boxes.get(from), boxes.get(to)];
  const degrees = Math.round((Math.atan2(b.y - a.y, b.x - a.x) * 180) / Math.PI);
  return svg("path", {
    d: "M5.5 0L-4.5 4L-2 0L-4.5 -4Z",
    transform: `${at(spot)} rotate(${degrees})`,
  });
}

/** The first failing condition of the nearest misses at a broker. */
function callout({ name, facts }, view) {
  const misses = (facts && own(view.explanation?.brokers, name)?.misses) ?? [];
  const reasons = misses.map((miss) =>
    miss.forbidden ? "not permitted" : miss.fails[0]?.condition,
  );
  const rows = [...new Set(reasons.filter(Boolean))]
    .slice(0, view.crowded ? 1 : 2)
    .map((text) => `✗ ${cut(text, LONGEST_CALLOUT)}`);
  if (!rows.length) return null;
  const width = Math.max(...rows.map((text) => text.length)) * 6.7 + 14;
  const size = { width, height: rows.length * ROW_HEIGHT + 4 };
  const { x, y, ...box } = view.boxes.get(name);
  const outward = (y < view.frame.height / 2 ? -1 : 1) * ((box.height + size.height) / 2 + 5);
  const aside = (box.width + width) / 2 + 5;
  const within = Math.min(Math.max(x, width / 2 + 2), view.frame.width - width / 2 - 2);
  const spots = [
    { x: within, y: y + outward },
    { x: within, y: y - outward },
    { x: x + aside, y },
    { x: x - aside, y },
  ];
  const spot = claim(spots, size, view);
  const texts = rows.map((text, row) =>
    svg("text", { y: (row - (rows.length - 1) / 2) * ROW_HEIGHT }, text),
  );
  return spot && svg("g", { class: "callout", transform: at(spot) }, rectangle("", size, 5), texts);
}

/** The first spot at which this size covers nothing. What finds none is left to the side panels. */
function claim(spots, size, { taken, frame }) {
  const found = spots
    .map((spot) => ({ ...spot, ...size }))
    .find((spot) => isInside(spot, frame, 0) && !taken.some((other) => touches(spot, other, 2)));
  if (found) taken.push(found);
  return found;
}
