// Requests. Their replies come to a subscription like any other, and so survive a failover.

import type { Connection } from "./connection.js";
import { NoListenersError, TimeoutError } from "./errors.js";
import { Event } from "./event.js";
import { secret, stringify } from "./json.js";
import type { Envelope } from "./messages.js";
import { type RequestOptions, within } from "./options.js";
import type { Outbox } from "./outbox.js";
import { Subscription } from "./subscription.js";

/** Brokers are not asked who listens to a longer event. */
const MAX_INQUIRY_LENGTH = 64 * 1024;

interface Call {
  resolve(reply: Envelope): void;
  reject(error: unknown): void;
}

export class Mailbox {
  hasFailed = false;
  readonly #connection: Connection;
  readonly #outbox: Outbox;
  readonly #name = secret();
  readonly #opening: Promise<void>;
  /** By the address of their replies. */
  readonly #calls = new Map<string, Call>();
  #numbers = 0;

  constructor(connection: Connection, outbox: Outbox) {
    this.#connection = connection;
    this.#outbox = outbox;
    // A reply that is lost is reported by its request's timeout.
    const replies = new Subscription(connection, outbox, "", { onGap() {} }, this.#name);
    this.#opening = replies.feed.open();
    this.#collect(replies).catch((error) => {
      this.hasFailed = true;
      for (const call of this.#calls.values()) call.reject(error);
    });
  }

  async request<T>(attributes: object, options: RequestOptions): Promise<Event<T>> {
    const timeout = within("timeout", options.timeout ?? 10_000, 1);
    const deadline = performance.now() + timeout;
    const address = `${this.#name}/${this.#numbers++}`;
    // The caller may change its object while we wait.
    const event = stringify(attributes, "event");
    let timer: ReturnType<typeof setTimeout> | undefined;
    try {
      const reply = await new Promise<Envelope>((resolve, reject) => {
        const why = () => `no reply came within ${timeout} ms${this.#connection.excuse}`;
        timer = setTimeout(() => reject(new TimeoutError(why())), timeout);
        this.#calls.set(address, { resolve, reject });
        this.#send(event, options, address, deadline).catch(reject);
      });
      return new Event(reply, this.#outbox);
    } finally {
      clearTimeout(timer);
      this.#calls.delete(address);
    }
  }

  async #send(event: string, options: RequestOptions, address: string, deadline: number) {
    await this.#opening;
    if (event.length <= MAX_INQUIRY_LENGTH) {
      const type = JSON.stringify(options.eventType ?? null);
      const inquiry = `"type":"listeners","event":${event},"event_type":${type}`;
      const answer = await this.#connection.inquire(inquiry);
      if (answer?.type === "listeners" && answer.nobody) {
        throw new NoListenersError(
          "no subscription matches this request, so it was not sent: start a responder",
        );
      }
    }
    const ttl = deadline - performance.now();
    if (ttl >= 1) await this.#outbox.publishJson(event, { ...options, ttl }, { reply_to: address });
  }

  async #collect(replies: Subscription): Promise<void> {
    await this.#opening;
    while (true) {
      const reply = await replies.nextEnvelope();
      this.#calls.get(reply.in_reply_to ?? "")?.resolve(reply);
    }
  }
}
