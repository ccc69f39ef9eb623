// Beginning and undoing a broker's retirement, and who has yet to read its log.

import { act, ask } from "./api.js";
import { action, paragraph } from "./dialog.js";
import { html, remark, remarks } from "./dom.js";
import { countOf, noAnswer, readerName, whole } from "./words.js";

const command = (broker) => html("code", {}, `contrada retire ${broker}`);

const retire = action("Retire", async ({ broker }) => ({
  title: `Begin to retire ${broker}`,
  body: [
    paragraph(
      `${broker} sends all its clients to other brokers, and takes no more. It goes on serving `,
      ["its log, and this can be undone, until you run ", command(broker), "."],
    ),
    describeStake(await ask("at-stake", JSON.stringify({ broker }))),
  ],
  verb: "Begin",
  run: () => act("retire", { broker }).then(() => paragraph(`${broker} is retiring.`)),
}));

const undo = action("Undo", ({ broker }) => ({
  title: `Put ${broker} back in service`,
  body: paragraph(`${broker} takes clients again. Those that have moved stay where they are.`),
  verb: "Undo",
  run: () => act("unretire", { broker }).then(() => paragraph(`${broker} is in service.`)),
}));

/** The page's own broker would send the page away with its other clients. */
export const offerRetirement = ({ name, retiring }, here) =>
  !retiring && name !== here && html("p", { class: "actions" }, retire({ broker: name }));

/** `stake` is the question of what would be lost with it. */
export function describeRetirement({ name, retiring }, { answer, failure }) {
  if (!retiring) return null;
  return [
    answer?.broker === name ? describeStake(answer) : html("p", { class: "note" }, failure),
    html("p", { class: "note" }, "To have the cluster forget it, run ", command(name), "."),
    html("p", { class: "actions" }, undo({ broker: name })),
  ];
}

function describeStake({ readers, total, unmeasured, unreachable, ...kept }) {
  const leaving = (count, what) =>
    count && `It holds ${countOf(count, what)}, which would leave with it.`;
  const unread = (each) =>
    `The ${readerName(each)} has yet to read ${countOf(each.events_unread, "event")} of its log.`;
  const losses = [
    ...readers.map(unread),
    total > readers.length && `So have ${whole(total - readers.length)} more readers.`,
    unmeasured && `${countOf(unmeasured, "subscription")} could not be measured.`,
    unreachable.length && `${noAnswer(unreachable)} So not all is known of who needs its log.`,
    leaving(kept.retained_keys, "retained value"),
    leaving(kept.dead_letters, "dead letter"),
    leaving(kept.mqtt_sessions, "persistent MQTT session"),
  ].filter(Boolean);
  if (!losses.length) return html("p", { class: "good" }, "Nobody has yet to read its log.");
  return remarks(losses.map((text) => remark(false, text)));
}
