// The broker keeps the view, and sends every row again on each connection. The old rows stay until
// it is complete, so that the application sees only what differs.

import type { Connection } from "./connection.js";
import { ClosedError } from "./errors.js";
import { type Attributes, Event } from "./event.js";
import { Feed } from "./feed.js";
import { stringify } from "./json.js";
import type { Answer, Envelope } from "./messages.js";
import { timeoutOf, type UpdateOptions, type ViewOptions, type WaitOptions } from "./options.js";
import type { Outbox } from "./outbox.js";

/** A table of the retained values that match a filter, which keeps itself right. */
export class View<T = Attributes> {
  /** @internal */
  readonly feed: Feed;
  readonly #outbox: Outbox;
  readonly #rows = new Map<string, Event<T>>();
  /** For each reader of `changes`: the latest unread of each key, and the keys that it has had. */
  readonly #readers = new Set<{ unread: Map<string, Event<T>>; known: Set<string> }>();
  /** The keys from before this connection that have not come again. */
  #unconfirmed = new Set<string>();
  #complete = false;

  /** @internal */
  constructor(connection: Connection, outbox: Outbox, filter: string, options: ViewOptions) {
    this.#outbox = outbox;
    this.feed = new Feed(connection, filter, options, {
      fields: () => '"view":true',
      receive: (answer) => this.#receive(answer),
      onLost: () => (this.#complete = false),
    });
  }

  /** The value of each key. This map changes as the view does. */
  get rows(): ReadonlyMap<string, Event<T>> {
    return this.#rows;
  }

  /** Whether it is connected, and has caught up with every origin. */
  get complete(): boolean {
    return this.#complete;
  }

  async waitUntilComplete(options: WaitOptions = {}): Promise<void> {
    const timeout = timeoutOf("waitUntilComplete", options);
    const { feed } = this;
    const why = () => `the view was not complete within ${timeout} ms${feed.connection.excuse}`;
    await feed.waiters.until(() => this.#complete || feed.end, timeout, why);
    if (feed.end) throw feed.end;
  }

  /** The rows, and then each new value or removal. A slow reader gets only each key's latest. */
  async *changes(): AsyncIterableIterator<Event<T>> {
    const { feed } = this;
    const reader = { unread: new Map(this.#rows), known: new Set<string>() };
    this.#readers.add(reader);
    try {
      while (!feed.end) {
        for (const [key, event] of reader.unread) {
          reader.unread.delete(key);
          reader.known[event.removed ? "delete" : "add"](key);
          yield event;
        }
        await feed.waiters.until(() => reader.unread.size || feed.end);
      }
      if (!(feed.end instanceof ClosedError)) throw feed.end;
    } finally {
      this.#readers.delete(reader);
    }
  }

  /** Change the filter. Only the rows that differ are sent. */
  update(filter: string, options: UpdateOptions = {}): Promise<void> {
    return this.feed.update(filter, options);
  }

  close(): void {
    this.feed.close("view");
  }

  #receive(answer: Answer): void {
    if (answer.type === "reset") this.#unconfirmed = new Set(this.#rows.keys());
    if (answer.type === "events") for (const envelope of answer.events) this.#apply(envelope);
    if (answer.type === "complete" && (this.#complete = answer.complete)) {
      for (const key of this.#unconfirmed) this.#apply(removalOf(this.#rows.get(key) as Event<T>));
    }
  }

  #apply(envelope: Envelope): void {
    const event = new Event<T>(envelope, this.#outbox);
    const key = envelope.retain_key as string;
    const old = this.#rows.get(key);
    if (this.#unconfirmed.delete(key) && old && isSame(old, event)) return;
    if (event.removed) this.#rows.delete(key);
    else this.#rows.set(key, event);
    for (const { unread, known } of this.#readers) {
      if (event.removed && !known.has(key)) unread.delete(key);
      else unread.set(key, event);
    }
  }
}

function isSame<T>(old: Event<T>, event: Event<T>): boolean {
  // An update of the query may have selected other attributes of the same event.
  const text = ({ attributes, payload }: Event<T>) => stringify([attributes, !payload], "row");
  return old.id === event.id && text(old) === text(event);
}

function removalOf<T>({ id, origin, publishedAt, retainKey }: Event<T>): Envelope {
  return {
    id: `${id}-removed`,
    origin,
    published_at: publishedAt.toISOString(),
    attributes: {},
    payload: null,
    retain_key: retainKey as string,
    removed: true,
  };
}
