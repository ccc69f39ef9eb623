// - It resumes from what has arrived, so nothing is fetched twice however slow its reader is.
// - It keeps the broker's `seen`, by which the next broker drops a publisher's repeats.
// - Events count as arrived only with the `last_event_id` that follows them.
// - It gives credit as events are read. So it holds little, and the rest wait in the brokers' logs.

import { type Connection, fieldsOf } from "./connection.js";
import { ClosedError } from "./errors.js";
import { type Attributes, Event } from "./event.js";
import { Feed } from "./feed.js";
import { stringify } from "./json.js";
import type { Answer, Envelope, Events } from "./messages.js";
import {
  type Gap,
  type SubscribeOptions,
  timeoutOf,
  type UpdateOptions,
  type WaitOptions,
} from "./options.js";
import type { Outbox } from "./outbox.js";
import { tell } from "./waiting.js";

/** In characters of JSON. */
const MAX_UNREAD = 1024 * 1024;
const MAX_SPANS = 2048;
const MAX_GAPS = 1000;

interface Arrival {
  /** The next to be read is the last. */
  envelopes: Envelope[];
  cost: number;
  time: number;
}

/** The events that match a filter. Read it with `for await`, or with `get`. */
export class Subscription<T = Attributes> implements AsyncIterable<Event<T>> {
  /** @internal */
  readonly feed: Feed;
  readonly #outbox: Outbox;
  readonly #options: string;
  readonly #onGap: (gap: Gap) => void;
  readonly #gaps: Gap[] = [];
  readonly #seen = new Map<string, number | bigint>();
  #lastEventId: string | undefined;
  #incomplete: Events[] = [];
  #unread: Arrival[] = [];
  #unreadCost = 0;
  /** What the broker has been allowed to send, less what has arrived. */
  #credit = 0;

  /** @internal */
  constructor(
    connection: Connection,
    outbox: Outbox,
    filter: string,
    options: SubscribeOptions,
    mailbox?: string,
  ) {
    const { current = false, latestBy } = options;
    const since = typeof options.since === "number" ? `${options.since / 1000}s` : options.since;
    const names = Array.isArray(latestBy) ? latestBy.join(",") : latestBy;
    this.#options = fieldsOf({ since, current, latest_by: names || undefined, mailbox }, "options");
    this.#outbox = outbox;
    this.#onGap = options.onGap ?? warn;
    this.feed = new Feed(connection, filter, options, {
      fields: () => this.#resuming(),
      receive: (answer) => this.#receive(answer),
      onLost: () => (this.#incomplete = []),
    });
  }

  /** What it may have missed: its last 1,000 gaps, oldest first. */
  get gaps(): readonly Gap[] {
    return this.#gaps;
  }

  /** The next event. */
  async get(options: WaitOptions = {}): Promise<Event<T>> {
    return new Event(await this.nextEnvelope(timeoutOf("get", options)), this.#outbox);
  }

  /** It ends when the subscription or the client is closed. Leaving the loop closes it. */
  async *[Symbol.asyncIterator](): AsyncIterator<Event<T>> {
    try {
      while (true) yield await this.get();
    } catch (error) {
      if (!(error instanceof ClosedError)) throw error;
    } finally {
      this.close();
    }
  }

  /** Change the filter. No event that matches both is lost or repeated. */
  update(filter: string, options: UpdateOptions = {}): Promise<void> {
    return this.feed.update(filter, options);
  }

  /** Drop what is unread, and withdraw it from the brokers. */
  close(): void {
    this.#unread = [];
    this.feed.close("subscription");
  }

  /** @internal */
  async nextEnvelope(timeout?: number): Promise<Envelope> {
    const { feed } = this;
    const why = () => `no event came within ${timeout} ms${feed.connection.excuse}`;
    while (true) {
      const envelope = this.#take();
      if (envelope) return envelope;
      if (feed.end) throw feed.end;
      await feed.waiters.until(() => this.#unread.length || feed.end, timeout, why);
    }
  }

  #take(): Envelope | undefined {
    while (this.#unread[0]) {
      const arrival = this.#unread[0];
      const envelope = arrival.envelopes.pop() as Envelope;
      if (!arrival.envelopes.length) {
        this.#unread.shift();
        this.#unreadCost -= arrival.cost;
        this.#giveCredit();
      }
      // A transaction is read whole, however late.
      const { ttl = Infinity, transaction } = envelope;
      if (transaction || performance.now() - arrival.time < ttl * 1000) return envelope;
    }
    return undefined;
  }

  #giveCredit(): void {
    const credit = MAX_UNREAD - this.#unreadCost - this.#credit;
    if (credit < MAX_UNREAD / 4) return;
    this.#credit += credit;
    this.feed.say({ type: "credit", credit });
  }

  #resuming(): string {
    const credit = (this.#credit = Math.max(0, MAX_UNREAD - this.#unreadCost));
    const place = {
      credit,
      last_event_id: this.#lastEventId,
      seen: Object.fromEntries(this.#seen),
    };
    return `${this.#options},${stringify(place, "place").slice(1, -1)}`;
  }

  #receive(answer: Answer): void {
    if (answer.type === "gap") {
      const { origin, start, end, reason, priority } = answer;
      const gap = { origin, start, end, reason, priority };
      if (this.#gaps.push(gap) > MAX_GAPS) this.#gaps.shift();
      tell(this.#onGap, gap);
    }
    if (answer.type === "events") this.#incomplete.push(answer);
    if ("last_event_id" in answer) {
      this.#lastEventId = answer.last_event_id;
      for (const message of this.#incomplete.splice(0)) this.#keep(message);
    }
  }

  #keep({ events, seen = {}, cost = 0 }: Events): void {
    this.#unread.push({ envelopes: events.reverse(), cost, time: performance.now() });
    this.#unreadCost += cost;
    this.#credit -= cost;
    for (const [span, last] of Object.entries(seen)) {
      // The one that grew least recently stays in front, and is the first to go.
      this.#seen.delete(span);
      this.#seen.set(span, last);
      if (this.#seen.size > MAX_SPANS) this.#seen.delete(this.#seen.keys().next().value as string);
    }
  }
}

function warn({ origin, start, end, reason }: Gap): void {
  const which = end === null ? `from ${start} on` : `${start} to ${end - 1}`;
  console.warn(`contrada: events ${which} of ${origin} may have been missed (${reason})`);
}
