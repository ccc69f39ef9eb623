// What a client publishes, until a broker has acknowledged it.
//
// - The publisher's id is random, and its events are numbered, apart for each priority.
// - Each connection sends all that is unacknowledged, with the same numbers. That is how brokers
//   and subscribers know a repeat.
// - After a refusal the broker ignores the rest of the attempt, so that goes again in a new one.

import { type Connection, errorOf, MAX_MESSAGE_LENGTH, type Part } from "./connection.js";
import { BufferFullError, type ContradaError, InputError, TimeoutError } from "./errors.js";
import { secret, stringify, toBase64 } from "./json.js";
import type { Answer, Welcome } from "./messages.js";
import { type Priority, type PublishOptions, within } from "./options.js";

const HIGHEST_FIRST: Priority[] = ["high", "normal", "low"];
const MAX_HELD_LENGTH = 64 * 1024 * 1024;
const BATCH_LENGTH = 64 * 1024;
/** What a message has besides its options and events. */
const OVERHEAD = 256;
// The broker always reads so much at once. So our heartbeats never wait behind events.
const WINDOW_LENGTH = 1024 * 1024;
const WINDOW_EVENTS = 10_000;
const WINDOW_MESSAGES = 512;
const LONGEST_TTL = 100 * 365 * 86_400_000;

interface Outgoing {
  /** The message's type and options. Events that follow each other with the same share one. */
  fields: string;
  /** Null for `forget`. */
  event: string | null;
  isAlone: boolean;
  hasKey: boolean;
  deadline: number;
  givenId?: string | undefined;
}

interface Entry extends Outgoing {
  number: number;
  length: number;
  wasSent: boolean;
  promise: Promise<string>;
  resolve(id: string): void;
  reject(error: ContradaError): void;
}

class Queue {
  readonly held = new Map<number, Entry>();
  heldLength = 0;
  published = 0;
  /** The number to send next. */
  next = 0;
  idPrefix = "";

  remove(entry: Entry): Entry {
    this.held.delete(entry.number);
    this.heldLength -= entry.length;
    return entry;
  }
}

interface Batch {
  queue: Queue;
  first: Entry;
  entries: Entry[];
  length: number;
}

export class Outbox implements Part {
  readonly #connection: Connection;
  readonly #maxBuffered: number;
  readonly #publisher = secret();
  readonly #queues = { high: new Queue(), normal: new Queue(), low: new Queue() };
  /** By the message's id, which grows. */
  readonly #sent = new Map<number, Batch>();
  #sentLength = 0;
  #sentEvents = 0;
  /** It begins again at 1 after a refusal, so that a run of bad events is not resent for each. */
  #window = WINDOW_EVENTS;
  #attempt = 0;
  #isDue = false;

  constructor(connection: Connection, maxBuffered: number) {
    this.#connection = connection;
    this.#maxBuffered = within("maxBuffered", maxBuffered, 1);
  }

  /** The promises of all that is unacknowledged. */
  get pending(): Promise<string>[] {
    return this.#entries().map(({ promise }) => promise);
  }

  /** `addressing` has the fields that make it a request or a reply. */
  publish(attributes: object, options: PublishOptions, addressing = {}): Promise<string> {
    return this.publishJson(stringify(attributes, "event"), options, addressing);
  }

  publishJson(event: string, options: PublishOptions, addressing: object): Promise<string> {
    const { priority, ttl, retainKey, id, trace } = options;
    const payload = options.payload ?? undefined; // An event that is passed on has null.
    if (event[0] !== "{") throw new InputError("an event is an object, such as { price: 5 }");
    const fields = JSON.stringify({
      type: "publish",
      priority,
      retain_key: retainKey,
      event_id: id,
      event_type: options.eventType,
      traceparent: trace?.traceparent,
      tracestate: trace?.tracestate,
      payload: payload === undefined ? undefined : toBase64(payload),
      ...addressing,
    });
    const lifetime = ttl === undefined ? Infinity : within("ttl", ttl, 1, LONGEST_TTL);
    return this.#add(priority, {
      fields: fields.slice(1, -1),
      event,
      isAlone: (payload ?? ttl ?? id) !== undefined,
      hasKey: retainKey !== undefined,
      deadline: performance.now() + lifetime,
      givenId: id,
    });
  }

  forget(key: string, priority: Priority | undefined): Promise<string> {
    const fields = JSON.stringify({ type: "forget", priority, retain_key: key }).slice(1, -1);
    return this.#add(priority, {
      fields,
      event: null,
      isAlone: true,
      hasKey: true,
      deadline: Infinity,
    });
  }

  hello(): object {
    const resendsValues = this.#entries().some(({ hasKey, wasSent }) => hasKey && wasSent);
    return { publisher: this.#publisher, resends_values: resendsValues };
  }

  onWelcome(welcome: Welcome): void {
    for (const name of HIGHEST_FIRST) this.#queues[name].idPrefix = welcome.id_prefixes[name];
    this.#send();
  }

  onLost(): void {
    this.#takeBack(0);
  }

  onEnd(error: ContradaError): void {
    for (const queue of Object.values(this.#queues)) {
      for (const entry of queue.held.values()) queue.remove(entry).reject(error);
    }
  }

  #entries(): Entry[] {
    return Object.values(this.#queues).flatMap(({ held }) => [...held.values()]);
  }

  #add(priority: Priority = "normal", outgoing: Outgoing): Promise<string> {
    if (this.#connection.end) throw this.#connection.end;
    if (!HIGHEST_FIRST.includes(priority)) {
      throw new InputError(`priority is low, normal or high, not ${String(priority)}`);
    }
    const queue = this.#queues[priority];
    const length = outgoing.fields.length + (outgoing.event?.length ?? 0);
    if (length > MAX_MESSAGE_LENGTH - OVERHEAD) {
      const limit = `a WebSocket takes ${MAX_MESSAGE_LENGTH - OVERHEAD}`;
      throw new InputError(`the event takes ${length} characters as JSON, and ${limit}: split it`);
    }
    if (queue.held.size >= this.#maxBuffered || queue.heldLength >= MAX_HELD_LENGTH) {
      throw new BufferFullError(
        `${queue.held.size} events (${queue.heldLength} characters) are not yet acknowledged` +
          `${this.#connection.excuse}: await flush() first, or raise maxBuffered`,
      );
    }
    const entry = { ...outgoing, number: queue.published++, length, wasSent: false } as Entry;
    entry.promise = new Promise((resolve, reject) => Object.assign(entry, { resolve, reject }));
    queue.held.set(entry.number, entry);
    queue.heldLength += length;
    // What the application publishes in one go travels together, and no timer holds it back.
    if (!this.#isDue) queueMicrotask(() => this.#send());
    this.#isDue = true;
    return entry.promise;
  }

  #send(): void {
    this.#isDue = false;
    for (const queue of Object.values(this.#queues)) {
      while (queue.next < queue.published && this.#maySend) {
        const first = queue.held.get(queue.next++);
        if (first) this.#sendFrom(queue, first);
      }
    }
  }

  get #maySend(): boolean {
    const hasRoom = this.#sentLength < WINDOW_LENGTH && this.#sent.size < WINDOW_MESSAGES;
    return hasRoom && this.#sentEvents < this.#window && this.#connection.broker !== null;
  }

  #sendFrom(queue: Queue, first: Entry): void {
    const ttl = first.deadline - performance.now();
    if (ttl <= 0) {
      const what = first.wasSent ? "acknowledged" : "sent";
      queue.remove(first).reject(new TimeoutError(`the event's ttl passed before it was ${what}`));
      return;
    }
    const batch = this.#gather(queue, first);
    let fields = `${first.fields},"number":${first.number},"attempt":${this.#attempt}`;
    if (ttl < Infinity) fields += `,"ttl":${ttl / 1000}`;
    if (first.event) fields += `,"events":[${batch.entries.map(({ event }) => event)}]`;
    for (const entry of batch.entries) entry.wasSent = true;
    const id = this.#connection.ask(fields, (answer) => this.#onAnswer(id, batch, answer));
    this.#sent.set(id, batch);
    this.#sentLength += batch.length;
    this.#sentEvents += batch.entries.length;
  }

  #gather(queue: Queue, first: Entry): Batch {
    const batch = { queue, first, entries: [first], length: first.length };
    while (!first.isAlone && this.#sentEvents + batch.entries.length < this.#window) {
      const entry = queue.held.get(queue.next);
      if (entry?.fields !== first.fields || entry.isAlone) break;
      if (batch.length + entry.length > BATCH_LENGTH) break;
      batch.entries.push(entry);
      batch.length += entry.length;
      queue.next++;
    }
    return batch;
  }

  #onAnswer(id: number, batch: Batch, answer: Answer): void {
    const { queue, entries } = batch;
    if (answer.type === "error") {
      const refused = answer.event ? entries.slice(answer.event - 1, answer.event) : entries;
      for (const entry of refused) queue.remove(entry).reject(errorOf(answer));
      this.#takeBack(id);
      this.#attempt++;
      this.#window = 1;
    } else {
      for (const entry of entries) {
        queue.remove(entry).resolve(entry.givenId ?? `${queue.idPrefix}${entry.number}`);
      }
      this.#settle(id, batch);
      this.#window = Math.min(this.#window + entries.length, WINDOW_EVENTS);
    }
    this.#send();
  }

  /** The messages from this id on are to be sent again. */
  #takeBack(firstId: number): void {
    for (const [id, batch] of this.#sent) {
      if (id < firstId) continue;
      batch.queue.next = Math.min(batch.queue.next, batch.first.number);
      this.#settle(id, batch);
    }
  }

  #settle(id: number, batch: Batch): void {
    this.#connection.forget(id);
    this.#sent.delete(id);
    this.#sentLength -= batch.length;
    this.#sentEvents -= batch.entries.length;
  }
}

/** Let a mistake reject the promise too, as an `async` function would, but with no new promise. */
export function attempt<T>(action: () => Promise<T>): Promise<T> {
  try {
    return action();
  } catch (error) {
    return Promise.reject(error);
  }
}
