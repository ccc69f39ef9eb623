// Where an event would go, broker by broker, in words.

import { byId, html, show } from "./dom.js";
import { clientName, countOf, whole } from "./words.js";

const note = (...parts) => html("p", { class: "note" }, parts);
const code = (text) => html("code", {}, text);

/** `client` is the only one that was asked about, if any. */
export function drawExplanation(report, client = "") {
  show(
    byId("explanation"),
    report ? describe(report, client) : note("See where it would go. Nothing is published."),
  );
}

function describe({ origin, hops, brokers, unreachable }, client) {
  const total = Object.values(brokers).reduce((sum, each) => sum + each.matching, 0);
  const counting = Object.values(brokers).reduce((sum, each) => sum + each.counting, 0);
  const stops = [[origin, "its origin"], ...hops.map((hop) => [hop.to, route(hop)])];
  return [
    html(
      "p",
      {},
      `Published at ${origin}, it would reach `,
      html("b", {}, countOf(total, "subscription")),
      ".",
      counting > 0 &&
        ` It would be folded into totals there, for ${countOf(counting, "subscription")}.`,
    ),
    !brokers[origin].advertised && note(`No client of ${origin} has advertised such an event.`),
    unreachable.length > 0 && note(`Could not ask ${unreachable.join(", ")}.`),
    describeNearest(brokers),
    client &&
      !Object.values(brokers).some(listsAny) &&
      note(`No client named ${client} subscribes.`),
    stops
      .filter(([name]) => !client || listsAny(brokers[name]))
      .map(([name, how]) => describeBroker(name, how, brokers[name], client)),
  ];
}

/** Each broker lists its own nearest miss first. With several, the nearest of all could be lost. */
function describeNearest(brokers) {
  const distance = ({ met, unmet }) => unmet / (met + unmet);
  const firsts = Object.entries(brokers)
    .flatMap(([broker, { misses }]) => (misses.length ? [{ ...misses[0], broker }] : []))
    .sort((a, b) => distance(a) - distance(b) || b.met - a.met);
  if (firsts.length < 2) return null;
  return [
    html("h3", {}, "Nearest miss ", html("span", { class: "note" }, `at ${firsts[0].broker}`)),
    html("ul", { class: "verdicts" }, describeMiss(firsts[0])),
  ];
}

function route({ from, crosses, matching, counting, carries }) {
  if (!crosses) return counting ? `only totals are sent from ${from}` : `not sent from ${from}`;
  if (carries?.length) return `sent from ${from}, with only ${carries.join(", ")}`;
  return matching ? `sent from ${from}` : `sent from ${from}, though nobody there wants it`;
}

const listsAny = (facts) =>
  facts.matches.length + facts.counted_by.length + facts.misses.length > 0;

function describeBroker(name, how, facts, client) {
  const { matching, counting, missing, matches, counted_by: counted, misses } = facts;
  if (!matching && !counting && !missing) return null;
  const reached = matching + counting - matches.length - counted.length;
  const missed = missing - misses.length;
  const verdicts = [matches.map(describeMatch), counted.map(describeCount)];
  return [
    html("h3", {}, name, " ", html("span", { class: "note" }, how)),
    html("ul", { class: "verdicts" }, verdicts, misses.map(describeMiss)),
    !client &&
      reached + missed > 0 &&
      note(
        `Not listed: ${whole(reached)} reached and ${whole(missed)} missed. Name a client to see it.`,
      ),
  ];
}

function describeFilter({ filter, filters }) {
  if (filter === null) return note(`one of ${whole(filters)} filters`);
  return note(
    code(filter || "(everything)"),
    filters > 1 && ` (the nearest found among ${whole(filters)})`,
  );
}

function describeMatch(match) {
  const when = match.catching_up && ", once it has caught up";
  return html("li", {}, `✓ reaches ${clientName(match)}`, when, describeFilter(match));
}

function describeCount(match) {
  return html("li", {}, `✓ counts for ${clientName(match)}`, describeFilter(match));
}

function describeMiss(miss) {
  const fail = ({ condition, found, notes }) => {
    const values = found.map(([name, text]) => `${name} is ${text ?? "absent"}`).join(", ");
    const why = [values, ...notes].filter(Boolean).join("; ");
    return html("p", { class: "warn" }, "fails ", code(condition), why && `: ${why}`);
  };
  return html(
    "li",
    { class: "missed" },
    `✗ misses ${clientName(miss)}`,
    describeFilter(miss),
    miss.forbidden && html("p", { class: "warn" }, `user ${miss.user} may not see this event`),
    miss.fails.map(fail),
  );
}
