// A question that a panel keeps asking for as long as it is shown.

import { actionsTaken, ask, reason } from "./api.js";

/** The brokers get this many times as long to rest as they took to answer. */
const REST = 4;

export class Question {
  answer = null;
  failure = null;
  #route;
  #onChange;
  #leastRest;
  #last = { body: "", actions: 0, dueAt: 0 };

  constructor(route, onChange, leastRestMilliseconds = 0) {
    this.#route = route;
    this.#onChange = onChange;
    this.#leastRest = leastRestMilliseconds;
  }

  /** Ask if it is due, if it differs from the last, or if an action may have changed the answer. */
  async renew(asked) {
    const mine = { body: JSON.stringify(asked), actions: actionsTaken, dueAt: Infinity };
    const [last, began] = [this.#last, performance.now()];
    if (mine.body === last.body && mine.actions === last.actions && began < last.dueAt) return;
    this.#last = mine;
    let [answer, failure] = [null, null];
    try {
      answer = await ask(this.#route, mine.body);
    } catch (error) {
      failure = reason(error);
    }
    if (this.#last !== mine) return;
    const now = performance.now();
    mine.dueAt = now + Math.max(this.#leastRest, REST * (now - began));
    Object.assign(this, { answer, failure });
    this.#onChange();
  }
}
