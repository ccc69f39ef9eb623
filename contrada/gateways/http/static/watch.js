// The box in which to try a filter.

import { follow, reason } from "./api.js";
import { byId, html, show } from "./dom.js";
import { clock, countOf, size, whole } from "./words.js";

const MOST_ROWS = 200;

let current = null;

export function stopWatching() {
  const controller = current;
  current = null;
  controller?.abort();
}

export function clearWatch() {
  stopWatching();
  byId("events").replaceChildren();
  show(byId("watch-error"));
  show(byId("watch-tally"), "Try a filter, or leave it empty for every event that you may see.");
}

export async function watch(filter, view = false) {
  clearWatch();
  const controller = (current = new AbortController());
  const tally = { matched: 0, skipped: 0, gaps: 0, began: false };
  let end = reason(null);
  byId("stop").disabled = false;
  try {
    for await (const update of follow("watch", JSON.stringify({ filter, view }), controller)) {
      if (current !== controller) break;
      (view ? takeRows : take)(update, tally);
      end = update.end ?? end;
    }
  } catch (error) {
    end = reason(error);
  }
  if (current && current !== controller) return;
  if (current) show(byId("watch-error"), end);
  show(byId("watch-tally"), tally.began && describe("Stopped", tally));
  byId("stop").disabled = true;
  current = null;
}

function take({ events, skipped, gaps, totals }, tally) {
  tally.matched += events.length + skipped;
  tally.skipped += skipped;
  Object.assign(tally, { gaps, totals, began: true });
  const list = byId("events");
  // A row of totals was never published, so there is nothing to explain.
  list.prepend(...events.map((each) => row(totals ? { ...each, whole: false } : each)).reverse());
  while (list.children.length > MOST_ROWS) list.lastChild.remove();
  show(byId("watch-tally"), describe("Watching", tally));
}

function takeRows({ rows, count, complete }, tally) {
  Object.assign(tally, { table: { count, shown: rows.length, complete }, began: true });
  byId("events").replaceChildren(...rows.map(row));
  show(byId("watch-tally"), describe("Viewing", tally));
}

function describe(state, { matched, skipped, gaps, totals, table }) {
  if (table) {
    const shown = table.shown < table.count ? `, the first ${whole(table.shown)} shown` : "";
    return `${state}: ${countOf(table.count, "key")}${shown}, ${table.complete ? "complete" : "not complete"}`;
  }
  const parts = [
    totals
      ? `${countOf(matched, "row")}, sent as each window ends`
      : `${countOf(matched, "event")} matched`,
    skipped && `${whole(skipped)} skipped to keep up`,
    gaps && `${countOf(gaps, "gap")} in which more may have been missed`,
  ];
  return `${state}: ${parts.filter(Boolean).join(", ")}`;
}

function row({ key, at, origin, attributes, whole: isWhole, payload_size: payload }) {
  const pair = ([name, text]) => [
    html("span", { class: "name" }, text ? `${name}=` : name),
    html("span", { class: "value" }, text),
    " ",
  ];
  const json = `{${attributes.map(([name, text]) => `${JSON.stringify(name)}: ${text}`).join(", ")}}`;
  return html(
    "li",
    {},
    key !== undefined && html("span", { class: "key", title: key }, key),
    html("time", { datetime: at }, clock(at)),
    html("span", { class: "origin", title: origin }, origin.slice(origin.indexOf("/") + 1)),
    html(
      "code",
      {},
      attributes.map(pair),
      payload !== null && html("span", { class: "name" }, `+ ${size(payload)}`),
    ),
    isWhole &&
      html(
        "button",
        { class: "plain for-admins", type: "button", "data-explain": json },
        "explain",
      ),
  );
}
