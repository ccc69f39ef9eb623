// The panel of how far behind each queue and subscription is.

import { act } from "./api.js";
import { action, outcome, paragraph } from "./dialog.js";
import { byId, html, onSubmit, showError } from "./dom.js";
import { own } from "./overlay.js";
import { Question } from "./question.js";
import { queueActions } from "./queues.js";
import { LiveTable, showNotes } from "./table.js";
import { countOf, dated, duration, noAnswer, readerName, whole } from "./words.js";

// Every origin counts in its log for this.
const REST_MILLISECONDS = 2000;
const SHORT_SECONDS = 3600;
const TONES = { connected: "good", away: "warn", silent: "warn", unreachable: "bad" };

const asked = { name: "" };
const lag = new Question("lag", draw, REST_MILLISECONDS);
let brokers = new Map();

const bounded = ({ accuracy }, text) => (accuracy === "exact" ? text : `${accuracy} ${text}`);

const remove = action("Delete", (reader) => {
  const { name, user, cursor, filter, state, events_behind: behind } = reader;
  const unread = bounded(reader, countOf(behind, "event"));
  return {
    title: `Delete the ${readerName(reader)}`,
    body: [
      paragraph(html("code", {}, filter)),
      paragraph(
        cursor === "cluster"
          ? `This deletes its cursor for good, with ${unread} unread. It would start anew.`
          : "This only takes it off the list. Its cursor stays in its state file.",
        cursor === "cluster" && state !== "away" && " The process that has it open gets an error.",
      ),
    ],
    verb: "Delete",
    run: async () => outcome("It is deleted.", await act("delete-durable", { name, user })),
  };
});

function timeLeft({ has_gap: hasGap, seconds_left: left }) {
  if (hasGap) return html("span", { class: "bad" }, "has a gap");
  return (
    left !== null && html("span", { class: left < SHORT_SECONDS ? "bad" : "" }, duration(left))
  );
}

function describeState({ state, last_seen_at: seen }) {
  const title = seen ? `Last seen ${dated(seen)}` : "";
  return html("span", { class: TONES[state], title }, state);
}

const LAG = [
  { label: "behind", kind: "number", cell: (each) => bounded(each, whole(each.events_behind)) },
  {
    label: "oldest",
    kind: "number",
    cell: (each) => each.events_behind > 0 && duration(each.seconds_behind),
  },
  { label: "time left", kind: "number", cell: timeLeft },
];
const FILTER = { label: "filter", kind: "wide", cell: (each) => html("code", {}, each.filter) };

const text = (field) => ({ label: field, cell: (each) => each[field] });

/** What the queue's broker says of it in the status. */
function queueFigure(label, key) {
  const read = ({ broker, name }) => own(brokers.get(broker)?.facts?.queues, name)?.[key];
  return { label, kind: "number", cell: (queue) => read(queue)?.toLocaleString("en") };
}

const queues = new LiveTable("queue-table", [
  ...["name", "broker"].map(text),
  ...LAG,
  queueFigure("consumers", "consumers"),
  queueFigure("leased", "leased"),
  FILTER,
  { label: "", kind: "actions", cell: queueActions },
]);

const readers = new LiveTable("reader-table", [
  { label: "name", cell: (each) => each.name ?? each.client },
  { label: "kind", cell: ({ kind, cursor }) => (cursor === "file" ? `${kind} (file)` : kind) },
  ...["user", "broker"].map(text),
  { label: "state", cell: describeState },
  ...LAG,
  FILTER,
  { label: "", kind: "actions", cell: (each) => each.kind === "durable" && remove(each) },
]);

export function refreshLag(overlay) {
  brokers = overlay.brokers;
  lag.renew(asked);
}

function draw() {
  const { answer, failure } = lag;
  showError(byId("lag-error"), failure);
  byId("queues").hidden = !answer?.queues.length;
  queues.show(answer?.queues ?? [], (queue) => queue.name);
  readers.show(answer?.readers ?? [], ({ name, user, client, broker, filter }) =>
    name ? [name, user] : [client, user, broker, filter],
  );
  showNotes("lag-note", ...(answer ? notes(answer) : []));
}

function notes({ readers, total, unmeasured, unreachable }) {
  const more = total - readers.length;
  return [
    !total && (asked.name ? "No subscription has that name." : "There are no subscriptions."),
    more && `${whole(more)} more are no further behind. Find one by its name.`,
    unmeasured && `${countOf(unmeasured, "subscription")} had no room to be measured.`,
    unreachable.length && `${noAnswer(unreachable)} Readers there are not listed.`,
  ];
}

onSubmit("lag-form", () => lag.renew(Object.assign(asked, { name: byId("lag-name").value })));
