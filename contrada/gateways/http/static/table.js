// A table whose rows change by themselves. On a phone, each row becomes a card.

import { byId, html, show } from "./dom.js";
import { LiveRows } from "./rows.js";

/**
 * @typedef {object} Column
 * @property {string} label
 * @property {(item: any) => any} cell
 * @property {string} [kind] "number", "wide" (a whole line of a card), or "actions".
 * @property {string} [field] What its heading sorts by.
 */

export class LiveTable {
  #table;
  #columns;
  #rows;

  /** @param {Column[]} columns */
  constructor(id, columns) {
    const heading = ({ label, kind = "", field = "" }) => {
      const sorter = { class: "plain", type: "button", title: field, "data-sort": field };
      const text = field ? html("button", sorter, label) : label;
      return html("th", { scope: "col", class: kind }, text);
    };
    const body = html("tbody", {});
    this.#table = byId(id);
    this.#table.append(html("thead", {}, html("tr", {}, columns.map(heading))), body);
    this.#columns = columns;
    this.#rows = new LiveRows(body);
  }

  /** `identify` gives what makes an item the same row next time. Twins keep their order. */
  show(items, identify) {
    const [rows, twins] = [new Map(), new Map()];
    for (const item of items) {
      const key = JSON.stringify(identify(item));
      twins.set(key, (twins.get(key) ?? 0) + 1);
      rows.set(`${key} ${twins.get(key)}`, this.#row(item));
    }
    this.#rows.show(rows);
  }

  #row(item) {
    const cell = ({ label, kind = "", cell }) =>
      html("td", { class: kind, "data-label": label }, cell(item));
    return html("tr", {}, this.#columns.map(cell));
  }
}

/** Sentences under a table. */
export const showNotes = (id, ...notes) => show(byId(id), notes.filter(Boolean).join(" "));
