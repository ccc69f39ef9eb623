// Rows that change by themselves, and can still be clicked, and passed with one press of Tab.

import { patch } from "./dom.js";

const CONTROLS = "button:enabled";

/** Makes what `grid` gives one tab stop, in which the arrow keys move. */
export class TabStop {
  #grid;

  /**
   * @param {HTMLElement} container
   * @param {() => HTMLElement[][]} grid What can take the focus, row by row.
   */
  constructor(container, grid) {
    this.#grid = grid;
    // Firefox would stop at anything that scrolls.
    container.tabIndex = -1;
    container.addEventListener("keydown", (event) => this.#move(event));
    container.addEventListener("focusin", () => this.refresh());
  }

  /** Call this after each change of the rows. */
  refresh() {
    const cells = this.#grid().flat();
    const stop = cells.find((cell) => cell === document.activeElement) ?? cells[0];
    for (const cell of cells) cell.tabIndex = cell === stop ? 0 : -1;
  }

  /** @param {KeyboardEvent} event */
  #move(event) {
    const grid = this.#grid();
    const hasFocus = (cell) => cell === event.target;
    const row = grid.findIndex((cells) => cells.some(hasFocus));
    const column = grid[row]?.findIndex(hasFocus) ?? 0;
    const next = {
      ArrowUp: grid[row - 1]?.[0],
      ArrowDown: grid[row + 1]?.[0],
      ArrowLeft: grid[row]?.[column - 1],
      ArrowRight: grid[row]?.[column + 1],
      Home: grid[0]?.[0],
      End: grid.at(-1)?.[0],
    }[event.key];
    if (!next || event.altKey) return;
    event.preventDefault();
    next.focus();
  }
}

/**
 * The children of a list or a table's body.
 *
 * While the pointer or the keyboard's focus is on one, none comes, goes or moves. They are still
 * brought up to date, and those that should have left get the class "gone". If rows are waiting to
 * come or move, the container has the class "held".
 */
export class LiveRows {
  #container;
  #stop;
  #shown = new Map();
  #wanted = new Map();

  /** @param {HTMLElement} container */
  constructor(container) {
    this.#container = container;
    this.#stop = new TabStop(container, () => [...this.#shown.values()].map(cellsOf));
    for (const type of ["mouseleave", "focusout"]) {
      // Only after the event does the page know where the focus has gone.
      container.addEventListener(type, () => setTimeout(() => this.#draw()));
    }
  }

  /** @param {Map<unknown, Element>} rows In order, each by what makes it the same row next time. */
  show(rows) {
    this.#wanted = rows;
    this.#draw();
  }

  /** Even under the pointer. */
  clear() {
    this.#container.replaceChildren();
    this.#shown = new Map();
    this.show(new Map());
  }

  #draw() {
    for (const [key, row] of this.#shown) {
      const fresh = this.#wanted.get(key);
      if (fresh && fresh !== row) renew(row, fresh);
      row.classList.toggle("gone", !fresh);
    }
    if (!this.#container.querySelector(":hover, :focus-visible")) this.#arrange();
    const shown = [...this.#shown.keys()];
    const isBehind = [...this.#wanted.keys()].some((key, at) => key !== shown[at]);
    this.#container.classList.toggle("held", isBehind);
    this.#stop.refresh();
  }

  #arrange() {
    for (const [key, row] of this.#shown) if (!this.#wanted.has(key)) row.remove();
    const kept = ([key, fresh]) => /** @type {const} */ ([key, this.#shown.get(key) ?? fresh]);
    this.#shown = new Map([...this.#wanted].map(kept));
    // Rows that are in place are left alone, which keeps the reader's scrolling and selection.
    let next = this.#container.firstElementChild;
    for (const row of this.#shown.values()) {
      if (row === next) next = row.nextElementSibling;
      else this.#container.insertBefore(row, next);
    }
  }
}

/** A row with no controls takes the focus itself, so that the keyboard can reach it. */
function cellsOf(row) {
  const controls = [...row.querySelectorAll(CONTROLS)].filter((each) => each.checkVisibility());
  return controls.length ? controls : [row];
}

function renew(row, fresh) {
  // Without it, a row would lose the focus.
  fresh.tabIndex = -1;
  patch(row, fresh.cloneNode(true));
}
