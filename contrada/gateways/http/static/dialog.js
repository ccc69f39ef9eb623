// Buttons that act on the cluster, and the dialog that asks first and then says what came of it.

import { reason } from "./api.js";
import { byId, html, onSubmit, show, showError } from "./dom.js";
import { noAnswer } from "./words.js";

/**
 * @typedef {object} Sheet What the dialog shows.
 * @property {string} title
 * @property {any} body
 * @property {string} [verb] On the button that goes ahead.
 * @property {(fields: any) => Promise<any>} [run] Given the form's fields, it returns the outcome.
 */

const dialog = byId("dialog");
/** @type {Map<string, (subject: any) => Sheet | Promise<Sheet>>} */
const actions = new Map();
/** @type {Sheet | null} */
let current = null;

/**
 * Returns what makes the action's button for a subject. Rows are copied as they are drawn, so a
 * button carries its subject as text, and has no listener of its own.
 *
 * @param {string} label
 * @param {(subject: any) => Sheet | Promise<Sheet>} prepare
 */
export function action(label, prepare) {
  actions.set(label, prepare);
  return (subject) => {
    const data = { "data-action": label, "data-subject": JSON.stringify(subject) };
    return html("button", { type: "button", ...data }, label);
  };
}

export const paragraph = (...parts) => html("p", {}, parts);

/** What came of a command, and which brokers it did not reach. */
export const outcome = (text, { unreachable }) => [
  paragraph(text),
  unreachable.length > 0 && html("p", { class: "warn" }, noAnswer(unreachable)),
];

export const closeDialog = () => dialog.close();

/** @param {Sheet | Promise<Sheet>} coming */
export async function openDialog(title, coming) {
  const waiting = present({ title, body: paragraph("Asking the brokers…") });
  let sheet;
  try {
    sheet = await coming;
  } catch (error) {
    sheet = { title, body: html("pre", { class: "error" }, reason(error)) };
  }
  if (current === waiting && dialog.open) present(sheet);
}

/** @param {Sheet} sheet */
function present(sheet) {
  show(byId("dialog-title"), sheet.title);
  // Nothing that was typed for one subject may stay for the next.
  byId("dialog-body").replaceChildren(html("div", {}, sheet.body));
  show(byId("dialog-error"));
  show(byId("dialog-close"), sheet.run ? "Cancel" : "Close");
  show(byId("dialog-go"), sheet.verb);
  Object.assign(byId("dialog-go"), { hidden: !sheet.run, disabled: !sheet.run });
  if (!dialog.open) dialog.showModal();
  byId("dialog-close").focus();
  return (current = sheet);
}

async function goAhead() {
  const sheet = current;
  byId("dialog-go").disabled = true;
  try {
    const body = await sheet.run(Object.fromEntries(new FormData(byId("dialog-form"))));
    if (current === sheet) present({ title: sheet.title, body });
  } catch (error) {
    if (current !== sheet) return;
    if (!dialog.open) dialog.showModal();
    showError(byId("dialog-error"), reason(error));
    byId("dialog-go").disabled = false;
  }
}

byId("dialog-close").addEventListener("click", closeDialog);
onSubmit("dialog-form", goAhead);
// Escape closes the dialog, and nothing behind it.
dialog.addEventListener("keydown", (event) => event.stopPropagation());
document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement) || !target.dataset.action) return;
  const { action: label, subject } = target.dataset;
  openDialog(label, actions.get(label)(JSON.parse(subject)));
});
