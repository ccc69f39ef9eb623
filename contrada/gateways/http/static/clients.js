// The panel of who is doing what: clients, bans, and users with their quotas.

import { act } from "./api.js";
import { action, outcome, paragraph } from "./dialog.js";
import { byId, html, onSubmit, remark, remarks, show, showError } from "./dom.js";
import { Question } from "./question.js";
import { TabStop } from "./rows.js";
import { LiveTable, showNotes } from "./table.js";
import { clientName, countOf, duration, noAnswer, perSecond, size, whole } from "./words.js";

const MOST_USERS = 100;
const SELECTOR = { name: "named", user: "of user", host: "at" };
const QUOTAS = {
  connections: (most) => countOf(most, "connection"),
  subscriptions: (most) => countOf(most, "subscription"),
  events_per_second: (most) => `${countOf(most, "event")}/s`,
  bytes_per_second: (most) => `${size(most)}/s`,
  retained_bytes: (most) => `${size(most)} retained`,
};

const asked = { where: "", sort: "published_per_second", reverse: false, offset: 0 };
const listing = new Question("clients", drawListing);

const givenIn = (selector) => Object.keys(SELECTOR).filter((field) => selector[field]);

const whom = (selector) =>
  ["clients", ...givenIn(selector).map((key) => `${SELECTOR[key]} ${selector[key]}`)].join(" ");

const kick = action("Kick", ({ id, name, user, host, address }) => {
  const scopes = [name && { name, user }, user && { user }, host && { host }].filter(Boolean);
  const choice = (scope, value) => {
    const radio = { type: "radio", name: "scope", value, ...(value ? {} : { checked: "" }) };
    return html("label", {}, html("input", radio), `all ${whom(scope)}`);
  };
  const field = (label, name, placeholder) =>
    html("label", {}, label, html("input", { name, placeholder, autocomplete: "off" }));
  return {
    title: `Kick ${clientName({ client: name, user })}`,
    body: [
      paragraph(`This closes connection ${id}, from ${address}. It may reconnect at once.`),
      field("Reason, for the client and the log", "reason", "none"),
      field("Keep it out for", "for", "no time, or such as 10m"),
      html(
        "fieldset",
        {},
        html("legend", {}, "That closes and keeps out, at every broker:"),
        scopes.map(choice),
      ),
    ],
    verb: "Kick",
    async run({ scope, ...terms }) {
      // A broker that has restarted may have given the id to another client.
      const target = terms.for ? scopes[scope] : { id, name, user, host };
      const report = await act("kick", { ...target, ...terms });
      const ban = terms.for && report.bans[0];
      const kept = ban ? ` All ${whom(ban)} are kept out for ${duration(ban.seconds_left)}.` : "";
      return outcome(`Kicked ${countOf(report.kicked, "client")}.${kept}`, report);
    },
  };
});

const lift = action("Lift", (selector) => {
  const isCovered = (ban) => givenIn(selector).every((key) => ban[key] === selector[key]);
  const bans = listing.answer?.bans.filter(isCovered) ?? [];
  return {
    title: `Lift the ban on ${whom(selector)}`,
    body: [paragraph("This lets back in:"), remarks(bans.map((ban) => remark(false, whom(ban))))],
    verb: "Lift",
    async run() {
      const report = await act("lift", selector);
      return outcome(`Lifted ${countOf(report.bans.length, "ban")}.`, report);
    },
  };
});

const text = (field) => ({ label: field, field, cell: (each) => each[field] });

const figure = (label, field, format) => ({
  label,
  field,
  kind: "number",
  cell: (each) => format(each[field]),
});

const clients = new LiveTable("client-table", [
  ...["name", "user", "broker", "protocol"].map(text),
  { ...text("address"), kind: "wide" },
  figure("age", "age_seconds", duration),
  figure("filters", "subscriptions", whole),
  figure("published", "events_published", whole),
  figure("publishing", "published_per_second", perSecond),
  figure("delivered", "events_delivered", whole),
  figure("receiving", "delivered_per_second", perSecond),
  figure("queued", "queued_bytes", (bytes) => bytes > 0 && size(bytes)),
  figure("held", "held_bytes", (bytes) => bytes > 0 && warning(size(bytes))),
  { label: "", kind: "actions", cell: kick },
]);

const bans = new LiveTable("ban-table", [
  { label: "who", cell: whom },
  { label: "notice", kind: "wide", cell: (ban) => ban.notice },
  { label: "time left", kind: "number", cell: (ban) => duration(ban.seconds_left) },
  { label: "", kind: "actions", cell: ({ name, user, host }) => lift({ name, user, host }) },
]);

const users = new LiveTable("user-table", [
  { label: "user", cell: ({ name, admin }) => [name, admin && html("small", {}, " admin")] },
  { label: "tokens", kind: "number", cell: (user) => whole(user.tokens) },
  { label: "connections", kind: "number", cell: (user) => whole(user.connections) },
  { label: "filters", kind: "number", cell: (user) => whole(user.subscriptions) },
  { label: "publishing", kind: "number", cell: (user) => perSecond(user.published) },
  { label: "quota at each broker", kind: "wide", cell: describeQuota },
  { label: "over its quota", kind: "wide", cell: describeHolding },
]);

const headings = () => [...byId("client-table").querySelectorAll("[data-sort]")];
new TabStop(byId("client-table").tHead, () => [headings()]).refresh();

const warning = (words) => html("span", { class: "warn" }, words);

function describeQuota({ quota }) {
  const limited = Object.keys(QUOTAS).filter((key) => Number.isFinite(quota?.[key]));
  return limited.map((key) => QUOTAS[key](quota[key])).join(", ");
}

function describeHolding({ slowedAt, refusals }) {
  const parts = [
    slowedAt.length && `slowed at ${slowedAt.join(", ")}`,
    refusals && `refused ${countOf(refusals, "time")}`,
  ].filter(Boolean);
  return parts.length > 0 && warning(parts.join("; "));
}

export function refreshClients(overlay) {
  const all = overlay.users.toSorted((one, other) => other.slowedAt.length - one.slowedAt.length);
  byId("users").hidden = !all.length;
  users.show(all.slice(0, MOST_USERS), (user) => user.name);
  showNotes("user-note", all.length > MOST_USERS && `And ${whole(all.length - MOST_USERS)} more.`);
  listing.renew(asked);
}

function drawListing() {
  const { answer, failure } = listing;
  const { clients: rows = [], matching = 0, offset = 0, limit = 0 } = answer ?? {};
  // The last page may have emptied.
  if (offset && offset >= matching) return change({ offset: Math.max(0, matching - limit) });
  showError(byId("client-error"), failure);
  clients.show(rows, (client) => client.id);
  const range =
    rows.length < matching ? `${whole(offset + 1)}–${whole(offset + rows.length)} of ` : "";
  show(byId("client-count"), answer && range + countOf(matching, "client"));
  showNotes("client-note", answer?.unreachable.length && noAnswer(answer.unreachable));
  byId("previous").disabled = !offset;
  byId("next").disabled = offset + limit >= matching;
  for (const button of headings()) {
    const heading = button.parentElement;
    const isDescending = heading.classList.contains("number") !== asked.reverse;
    const order = isDescending ? "descending" : "ascending";
    heading.ariaSort = button.dataset.sort === asked.sort ? order : null;
  }
  byId("bans").hidden = !answer?.bans.length;
  bans.show(answer?.bans ?? [], ({ name, user, host }) => [name, user, host]);
}

function change(changes) {
  listing.renew(Object.assign(asked, { offset: 0 }, changes));
}

const turn = (pages) =>
  change({ offset: Math.max(0, listing.answer.offset + pages * listing.answer.limit) });

onSubmit("client-form", () => change({ where: byId("client-filter").value }));
byId("previous").addEventListener("click", () => turn(-1));
byId("next").addEventListener("click", () => turn(1));
byId("client-table").tHead.addEventListener("click", ({ target }) => {
  const { sort } = target.dataset;
  if (sort) change({ sort, reverse: sort === asked.sort && !asked.reverse });
});
