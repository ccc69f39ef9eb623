// What an admin can do with a work queue.

import { act, ask } from "./api.js";
import { action, openDialog, outcome, paragraph } from "./dialog.js";
import { byId, html, onSubmit, remark, remarks } from "./dom.js";
import { describeEvent } from "./watch.js";
import { countOf, dated, whole } from "./words.js";

const peek = action("Peek", async ({ queue }) => ({
  title: `Next in ${queue}`,
  body: await listEvents({ queue }, "No event waits."),
}));

const deadLetters = action("Dead letters", async ({ queue }) => {
  const body = await listEvents({ queue, dead_letters: true }, "There are none.");
  return {
    title: `Dead letters of ${queue}`,
    body: [body, paragraph("Retrying puts them all back in the queue, each with all its tries.")],
    verb: "Retry all",
    async run() {
      const report = await act("retry", { queue });
      const rest = report.is_complete ? "" : " Some are left: the queue is full, or time ran out.";
      return outcome(`Put ${countOf(report.retried, "dead letter")} back.${rest}`, report);
    },
  };
});

const purge = action("Purge", ({ queue, behind }) => ({
  title: `Purge queue ${queue}`,
  body: paragraph(
    `This drops for good all that waits for ${queue}: ${countOf(behind, "event")} `,
    "when last counted. Events that consumers hold stay, and so do dead letters.",
  ),
  verb: "Purge",
  async run() {
    const report = await act("purge", { queue });
    const held = report.leased ? ` Consumers still hold ${whole(report.leased)}.` : "";
    const rest = report.is_complete ? "" : " Time ran out with events left: purge it again.";
    return outcome(`Purged ${countOf(report.purged, "event")}.${held}${rest}`, report);
  },
}));

export const queueActions = ({ name: queue, events_behind: behind }) =>
  [peek, deadLetters, purge].map((button) => button({ queue, behind }));

async function listEvents(asked, ifNone) {
  const report = await ask("peek", JSON.stringify(asked));
  const { events, limit } = report;
  const row = (event) => {
    const tries = event.tries ? `, tried ${countOf(event.tries, "time")}` : "";
    const about = `${dated(event.published_at)} at ${event.origin}${tries}`;
    return html("li", {}, html("div", { class: "note" }, about), describeEvent(event));
  };
  const count = events.length < limit ? countOf(events.length, "event") : `The first ${limit}`;
  return [
    outcome(events.length ? `${count}. Looking takes none.` : ifNone, report),
    html("ol", { class: "peeked" }, events.map(row)),
  ];
}

async function deleteRemoved(queue) {
  const describe = ({ brokers }) =>
    remarks(
      Object.entries(brokers).map(([broker, { events, dead_letters: dead }]) =>
        remark(
          true,
          `${countOf(events, "event")} and ${countOf(dead, "dead letter")} at ${broker}`,
        ),
      ),
    );
  const found = await ask("delete-queue", JSON.stringify({ queue }));
  return {
    title: `Delete what is left of queue ${queue}`,
    body: [outcome("This deletes for good:", found), describe(found)],
    verb: "Delete",
    async run() {
      const report = await act("delete-queue", { queue, confirmed: true });
      return [outcome("Deleted:", report), describe(report)];
    },
  };
}

onSubmit("removed-form", () => openDialog("Delete", deleteRemoved(byId("removed-queue").value)));
