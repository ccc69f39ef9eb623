// The figures above the map, and the panel beside it: the cluster, one broker, or one link.

import { byId, html, remark, remarks, show } from "./dom.js";
import { own, peersDown, sum } from "./overlay.js";
import { describeRetirement, offerRetirement } from "./retiring.js";
import { clientName, clock, countOf, dated, duration, perSecond, size, whole } from "./words.js";

const EXPIRY_WARNING_MILLISECONDS = 30 * 86_400_000;
const TONES = {
  active: "good",
  ready: "good",
  connected: "good",
  starting: "note",
  off: "note",
  "in sync": "good",
  "catching up": "note",
  lagging: "note",
  standby: "note",
  unknown: "note",
  retiring: "warn",
};

export function drawTotals(overlay) {
  const reached = [...overlay.brokers.values()].filter((broker) => broker.facts);
  const ways = [...overlay.links.values()].flatMap((link) => link.ways);
  const [sent, spared] = ["sent", "spared"].map((key) => sum(ways.map((way) => way[key])));
  const total = (key) => whole(sum(reached.map((broker) => broker.facts[key])) ?? 0);
  const down = reached.flatMap((broker) => peersDown(broker.facts)).length;
  const figures = {
    "Brokers reached": `${reached.length} of ${overlay.brokers.size}`,
    Clients: total("clients_listed"),
    Subscriptions: total("subscriptions"),
    Published: perSecond(sum(reached.map((broker) => broker.published))),
    Delivered: perSecond(sum(reached.map((broker) => broker.delivered))),
    "Spared on links": sent + spared ? `${Math.round((100 * spared) / (sent + spared))}%` : "–",
    ...(down ? { "Peers down": html("span", { class: "bad" }, whole(down)) } : {}),
  };
  show(
    byId("totals"),
    Object.entries(figures).map((pair) => html("div", {}, term(pair))),
  );
}

/** `routes` is what stands on the selected link, once that is known. */
export function drawDetails(overlay, { selected, routes, here, stake }) {
  const [broker, link] = [overlay.brokers.get(selected), overlay.links.get(selected)];
  if (broker) show(byId("details"), describeBroker(broker, overlay, here, stake));
  else show(byId("details"), link ? describeLink(link, routes) : describeCluster(overlay));
}

const term = ([name, value]) => [html("dt", {}, name), html("dd", {}, value)];

const facts = (pairs) =>
  html(
    "dl",
    { class: "facts" },
    Object.entries(pairs)
      .filter(([, value]) => value)
      .map(term),
  );

const opener = (key, text) =>
  html("button", { class: "plain", type: "button", "data-select": key }, text);

const tone = (state) => TONES[state] ?? "bad";

const title = (text, state) =>
  html(
    "div",
    { class: "title" },
    html("h2", {}, text),
    html("span", { class: `tag ${tone(state)}` }, state),
    html("button", { type: "button", "data-select": "" }, "Close"),
  );

const table = (headings, rows) =>
  html(
    "table",
    {},
    html(
      "thead",
      {},
      html(
        "tr",
        {},
        headings.map((text) => html("th", { scope: "col" }, text)),
      ),
    ),
    html(
      "tbody",
      {},
      rows.map((row) =>
        html(
          "tr",
          {},
          row.map((cell) => html("td", {}, cell)),
        ),
      ),
    ),
  );

function describeCluster(overlay) {
  const brokers = [...overlay.brokers.values()];
  const configs = new Set(brokers.map((broker) => broker.facts?.config).filter(Boolean));
  const retired = new Set(brokers.flatMap((broker) => broker.facts?.retired_but_in_file ?? []));
  const slowed = overlay.users.filter((user) => user.slowedAt.length).map((user) => user.name);
  const row = ({ name, facts, joined, published, delivered }) => [
    [opener(name, name), joined && html("span", { class: "note" }, " joined")],
    facts ? whole(facts.clients_listed) : "–",
    perSecond(published),
    perSecond(delivered),
  ];
  return [
    html("div", { class: "title" }, html("h2", {}, "Cluster")),
    html("p", { class: "note" }, "Choose a broker or a link on the map to look into it."),
    remarks([
      brokers.map((broker) => brokerRemarks(broker, overlay, opener(broker.name, broker.name))),
      [...overlay.links.values()].map((link) =>
        linkRemarks(link, opener(link.key, link.ends.join(" – "))),
      ),
      configs.size > 1 && remark(false, `The brokers run ${configs.size} different cluster files.`),
      [...retired].map((name) =>
        remark(false, `${name} is retired, but still in the cluster file.`),
      ),
      slowed.length > 0 && remark(false, `Slowed by a quota: ${slowed.join(", ")}.`),
    ]),
    table(["broker", "clients", "published", "delivered"], brokers.map(row)),
    mirrorTable(brokers),
    peerTable(brokers),
  ];
}

function mirrorTable(brokers) {
  const row = (origin, [name, mirror]) => [
    `${origin} → ${name}`,
    html("span", { class: tone(mirror.state) }, mirror.state),
    mirror.events_behind === null ? "–" : whole(mirror.events_behind),
    duration(mirror.seconds_behind),
  ];
  const rows = brokers.flatMap(({ name, facts }) =>
    Object.entries(facts?.mirrors ?? {}).map((each) => row(name, each)),
  );
  const headings = ["copy", "state", "lacks", "lag"];
  return rows.length > 0 && [html("h3", {}, "Mirrors"), table(headings, rows)];
}

function peerTable(brokers) {
  const row = (border, [name, peer]) => [
    `${name} at ${border}`,
    html("span", { class: tone(peer.state) }, peer.state),
    whole(peer.events_imported),
    peer.admitted ? "connected" : "not connected",
    whole(peer.events_exported),
  ];
  const rows = brokers.flatMap(({ name, facts }) =>
    Object.entries(facts?.peers ?? {}).map((each) => row(name, each)),
  );
  const headings = ["cluster", "import", "in", "export", "out"];
  return rows.length > 0 && [html("h3", {}, "Peers"), table(headings, rows)];
}

function peerRemark([name, { state, admitted, last_error: error }], say) {
  if (state === "down")
    return say(true, ` has no link to peer ${name}${error ? `: ${error}` : "."}`);
  // Nothing is imported from this one, so only its own dialling shows that it is there.
  return state === "off" && !admitted && say(false, ` is not being read by peer ${name}.`);
}

function brokerRemarks({ name, facts, retiring }, overlay, subject) {
  const say = (isSevere, text) => remark(isSevere, subject.cloneNode(true), text);
  if (!facts) {
    const serves = (each) => own(each.facts?.copies, name)?.is_served;
    const server = [...overlay.brokers.values()].find(serves);
    return say(
      true,
      ` is unreachable.${server ? ` Its mirror ${server.name} serves its log.` : ""}`,
    );
  }
  const mirrors = Object.values(facts.mirrors ?? {});
  const expiry = facts.certificate_expires_at;
  const behind = facts.lagging.filter((each) => each.catching_up_with.length);
  return [
    retiring
      ? say(false, " is retiring: it takes no clients, and still serves its log.")
      : facts.trouble && say(true, ` is not ready: ${facts.trouble}`),
    Object.entries(facts.peers).map((each) => peerRemark(each, say)),
    Object.entries(facts.queues).flatMap(([queue, { trouble, endpoint_trouble }]) => [
      trouble && say(true, ` has stopped queue ${queue}: ${trouble}`),
      endpoint_trouble && say(true, ` fails to post webhook ${queue}: ${endpoint_trouble}`),
    ]),
    facts.unread_payloads.map(({ topic, reason }) =>
      say(false, ` cannot filter all the fields of messages on ${topic}: ${reason}`),
    ),
    mirrors.some((each) => each.wait) &&
      !mirrors.some((each) => each.is_awaited) &&
      say(false, " has one copy of its events until a mirror has caught up."),
    expiry &&
      Date.parse(expiry) - Date.now() < EXPIRY_WARNING_MILLISECONDS &&
      say(false, ` has a certificate that is valid only until ${dated(expiry)}.`),
    behind.length > 0 && say(false, ` has ${countOf(behind.length, "client")} catching up.`),
  ];
}

function linkRemarks({ state, ways }, subject) {
  const error = ways.map((way) => way.facts?.last_error).find(Boolean);
  if (state === "down") return remark(true, subject, error ? ` is down: ${error}` : " is down.");
  const isDamped = ways.some((way) => way.facts?.damped);
  return isDamped && remark(false, subject, " keeps dropping, so the tree avoids it.");
}

function stateOf({ facts, retiring }) {
  if (!facts) return "unreachable";
  if (retiring) return "retiring";
  return facts.trouble ? "not ready" : "ready";
}

function describeBroker(broker, overlay, here, stake) {
  const { name, facts: known } = broker;
  const links = [...overlay.links.values()].filter((link) => link.ends.includes(name));
  const row = (link) => {
    const [out, back] = link.ends[0] === name ? link.ways : link.ways.toReversed();
    const state = html("span", { class: tone(link.state) }, link.state);
    return [opener(link.key, out.to), state, perSecond(out.sent), perSecond(back.sent)];
  };
  return [
    title(name, stateOf(broker)),
    remarks(brokerRemarks(broker, overlay, html("span", {}, "It"))),
    describeRetirement(broker, stake),
    known && brokerFacts(broker),
    links.length > 0 && [
      html("h3", {}, "Links"),
      table(["peer", "state", "out", "in"], links.map(row)),
    ],
    mirrorTable([broker]),
    peerTable([broker]),
    known && brokerIncidents(known),
    offerRetirement(broker, here),
  ];
}

function brokerFacts({ facts: known, joined, published, delivered }) {
  const { log, totals, certificate_expires_at: expiry } = known;
  return facts({
    Clients: whole(known.clients_listed),
    Subscriptions: whole(known.subscriptions),
    "Subscriptions to totals": totals.subscriptions && whole(totals.subscriptions),
    Advertisements: whole(known.advertisements),
    Published: `${whole(known.events_published)} · ${perSecond(published)}`,
    Delivered: `${whole(known.events_delivered)} · ${perSecond(delivered)}`,
    "Folded into totals": totals.events_folded && countOf(totals.events_folded, "event"),
    "Queued for clients": size(known.queued_bytes),
    Log: `${countOf(log.events, "event")} ${log.on_disk ? "on disk" : "in memory"}`,
    "Mirror of": Object.keys(known.copies ?? {}).join(", "),
    "Oldest event": log.oldest_at && dated(log.oldest_at),
    Started: dated(known.started_at),
    "Certificate expires": expiry && dated(expiry),
    Version: known.version,
    "Cluster file": known.config,
    Joined: joined && "without being in the file",
  });
}

function brokerIncidents({ lagging, recent_gaps: gaps, counters }) {
  const counts = Object.entries(counters).filter(([, count]) => count);
  const lag = (each) => {
    const behind = each.catching_up_with.length
      ? `, behind ${each.catching_up_with.join(", ")}`
      : "";
    return remark(false, `${clientName(each)}: ${size(each.queued_bytes)} queued${behind}`);
  };
  const gap = (each) =>
    remark(true, `${clock(each.at)} ${each.client}, from ${each.origin}: ${each.reason}`);
  return [
    lagging.length > 0 && [html("h3", {}, "Lagging subscribers"), remarks(lagging.map(lag))],
    gaps.length > 0 && [html("h3", {}, "Recent gaps"), remarks(gaps.map(gap))],
    counts.length > 0 && [
      html("h3", {}, "Incidents"),
      facts(
        Object.fromEntries(
          counts.map(([kind, count]) => [kind.replaceAll("_", " "), whole(count)]),
        ),
      ),
    ],
  ];
}

function describeLink(link, routes) {
  // Events go one way because filters came the other, so each part draws on both ends.
  const parts = link.ways.map((way, end) =>
    describeWay(way, link.ways[1 - end], routes?.[1 - end], routes?.[end]),
  );
  return [
    title(link.ends.join(" – "), link.state),
    remarks(linkRemarks(link, html("span", {}, "It"))),
    link.state === "standby" &&
      html("p", { class: "note" }, "It takes over if an active link fails."),
    link.state === "active" && parts,
  ];
}

function describeWay({ from, to, facts: known, sent }, back, asked, offered) {
  if (!known || !back.facts) return null;
  const { filters_sent: standing, filters_covered: covered } = back.facts;
  const filters = asked?.subscriptions.map((text) => text || "(everything)");
  const totals = asked?.totals.map(
    (each) => `${each.query} (folded at ${each.origins.join(", ")})`,
  );
  const offers = offered?.advertisements.map((offer) => offer.filter || "(anything)");
  return [
    html("h3", {}, `${from} → ${to}`),
    facts({
      "Events sent": `${whole(known.events_sent)} · ${perSecond(sent)}`,
      "Events spared": whole(known.events_spared),
      "Of those, replayed": known.events_replayed && whole(known.events_replayed),
      "Bytes sent": size(known.bytes_sent),
      "Spared by filters": size(known.bytes_spared_by_filters),
      "Spared by conflation":
        known.bytes_spared_by_conflation && size(known.bytes_spared_by_conflation),
      "Spared by compression": known.compressed ? size(known.bytes_spared_by_compression) : "off",
      Queued: known.queued_bytes && size(known.queued_bytes),
      Filters: `${whole(standing)} standing, ${whole(covered)} spared by covering`,
    }),
    asked && listing(`${to} asks for`, filters, asked.subscriptions_total),
    asked && listing(`${to} asks for only the totals`, totals, totals.length),
    offered && listing(`${from} advertises`, offers, offered.advertisements_total),
  ];
}

function listing(heading, texts, total) {
  if (!total) return null;
  const item = (text) => html("li", { class: "standing" }, html("code", {}, text));
  const more = total - texts.length;
  const rest =
    more > 0 && html("li", { class: "note" }, `and ${whole(more)} more: see contrada routes`);
  return html(
    "ul",
    { class: "filters" },
    html("li", { class: "note" }, heading),
    texts.map(item),
    rest,
  );
}
