// The box in which to try a filter.

import { Refusal, follow, pause, reason } from "./api.js";
import { byId, html, show, showError } from "./dom.js";
import { LiveRows } from "./rows.js";
import { clock, countOf, cutMiddle, size, whole } from "./words.js";

const MOST_ROWS = 200;
const LONGEST_ORIGIN = 13;
const LONGEST_KEY = 20;

const list = new LiveRows(byId("events"));
let current = null;

export function stopWatching() {
  current?.abort();
}

export function clearWatch() {
  stopWatching();
  current = null;
  list.clear();
  byId("stop").disabled = true;
  for (const id of ["watch-error", "watch-note"]) show(byId(id));
  show(byId("watch-tally"), "Try a filter, or leave it empty for every event that you may see.");
}

/** Until it is stopped or refused. It asks again whenever its broker goes away. */
export async function watch(filter, view = false) {
  clearWatch();
  const controller = (current = new AbortController());
  const { signal } = controller;
  const tally = { view, rows: [], matched: 0, skipped: 0, gaps: 0, began: false };
  let refusal = null;
  byId("stop").disabled = false;
  while (!signal.aborted && !(refusal = await listen(filter, tally, signal))) {
    if (signal.aborted) break;
    showTally("Reconnecting", tally);
    await pause(signal);
  }
  if (current !== controller) return;
  showError(byId("watch-error"), refusal);
  if (tally.began) showTally("Stopped", tally);
  else show(byId("watch-tally"));
  byId("stop").disabled = true;
}

/** One connection's worth. Returns why there must be no other, if so. */
async function listen(filter, tally, signal) {
  const body = JSON.stringify({ filter, view: tally.view });
  // Nothing is replayed, so each break is a gap.
  const earlierGaps = tally.gaps + Number(tally.began);
  try {
    for await (const update of follow("watch", body, signal)) {
      if (signal.aborted) break;
      Object.assign(tally, { began: true, gaps: earlierGaps + (update.gaps ?? 0) });
      (tally.view ? takeRows : take)(update, tally);
      show(byId("watch-note"), update.note && `Note: ${update.note}`);
      showTally(tally.view ? "Viewing" : "Watching", tally);
      if (update.end && !update.again) return update.end;
    }
  } catch (error) {
    if (error instanceof Refusal && error.status < 500) return reason(error);
  }
  return null;
}

function take({ events, skipped, totals }, tally) {
  tally.matched += events.length + skipped;
  tally.skipped += skipped;
  tally.totals = totals;
  tally.rows = [...events.map(row).reverse(), ...tally.rows].slice(0, MOST_ROWS);
  list.show(new Map(tally.rows.map((each) => [each, each])));
}

function takeRows({ rows, count, complete }, tally) {
  tally.table = { count, shown: rows.length, complete };
  list.show(new Map(rows.map((each) => [each.key, row(each)])));
}

function showTally(state, tally) {
  const isLive = state === "Viewing";
  const text = tally.table ? describeTable(tally.table, isLive) : describeEvents(tally);
  show(byId("watch-tally"), tally.began ? `${state}: ${text}` : `${state}…`);
}

function describeTable({ count, shown, complete }, isLive) {
  const part = shown < count ? `, the first ${whole(shown)} shown` : "";
  return `${countOf(count, "key")}${part}, ${complete && isLive ? "complete" : "not complete"}`;
}

function describeEvents({ matched, skipped, gaps, totals }) {
  const parts = [
    totals
      ? `${countOf(matched, "row")}, sent as each window ends`
      : `${countOf(matched, "event")} matched`,
    skipped && `${whole(skipped)} skipped to keep up`,
    gaps && `${countOf(gaps, "gap")} in which more may have been missed`,
  ];
  return parts.filter(Boolean).join(", ");
}

export function describeEvent({ attributes, payload_size: payload }) {
  const pair = ([name, text]) => [
    html(
      "span",
      { class: "pair" },
      html("span", { class: "name" }, text ? `${name}=` : name),
      html("span", { class: "value" }, text),
    ),
    " ",
  ];
  const rest = payload !== null && html("span", { class: "pair name" }, `+ ${size(payload)}`);
  return html("code", { class: "event" }, attributes.map(pair), rest);
}

function row(event) {
  const { key, at, origin, broker, attributes, whole: isWhole } = event;
  const json = `{${attributes.map(([name, text]) => `${JSON.stringify(name)}: ${text}`).join(", ")}}`;
  const source = cutMiddle(origin.slice(origin.indexOf("/") + 1), LONGEST_ORIGIN);
  return html(
    "li",
    {},
    key !== undefined && html("span", { class: "key", title: key }, cutMiddle(key, LONGEST_KEY)),
    html("time", { datetime: at }, clock(at)),
    html("span", { class: "origin", title: origin }, source),
    describeEvent(event),
    isWhole &&
      html(
        "button",
        { class: "plain for-admins", type: "button", "data-explain": json, "data-origin": broker },
        "explain",
      ),
  );
}
