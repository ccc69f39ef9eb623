import { TimeoutError } from "./errors.js";
import { within } from "./options.js";

/** Those who wait for some state to change. */
export class Waiters {
  #checks = new Set<() => void>();

  /** Resolves once the condition holds. It is tested now, and at each `wake`. */
  until(condition: () => unknown, timeout = Infinity, why = () => ""): Promise<void> {
    return new Promise((resolve, reject) => {
      if (timeout !== Infinity) within("timeout", timeout, 0);
      if (condition()) return resolve();
      const check = () => {
        if (!condition()) return;
        this.#checks.delete(check);
        clearTimeout(timer);
        resolve();
      };
      const giveUp = () => {
        this.#checks.delete(check);
        reject(new TimeoutError(why()));
      };
      const timer = timeout === Infinity ? undefined : setTimeout(giveUp, timeout);
      this.#checks.add(check);
    });
  }

  wake(): void {
    for (const check of this.#checks) check();
  }
}

/** Call the application. What it throws is reported as uncaught, and leaves our state whole. */
export function tell<T>(listener: ((news: T) => void) | undefined, news: T): void {
  if (listener) queueMicrotask(() => listener(news));
}
