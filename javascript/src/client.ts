import { Connection, type Dial } from "./connection.js";
import { ClosedError } from "./errors.js";
import type { Attributes, Event } from "./event.js";
import { Mailbox } from "./mailbox.js";
import {
  type ConnectOptions,
  checkNames,
  type PublishOptions,
  type RequestOptions,
  type SubscribeOptions,
  timeoutOf,
  type ViewOptions,
  type WaitOptions,
  within,
} from "./options.js";
import { attempt, Outbox } from "./outbox.js";
import { Subscription } from "./subscription.js";
import { View } from "./view.js";

const CONNECTING = ["token", "name", "ca", "wait", "maxBuffered", "heartbeat", "onStatus"] as const;
const SENDING = ["payload", "eventType", "trace", "priority"] as const;
const SELECTING = ["params", "eventType"] as const;

/** A way into the cluster, through one of its brokers at a time. `connect` makes one. */
export class Client {
  readonly #connection: Connection;
  readonly #outbox: Outbox;
  #mailbox: Mailbox | undefined;

  private constructor(connection: Connection, maxBuffered = 100_000) {
    this.#connection = connection;
    this.#outbox = new Outbox(connection, maxBuffered);
    connection.parts.add(this.#outbox);
  }

  /** @internal */
  static async open(urls: string | readonly string[], options: ConnectOptions, dial: Dial) {
    checkNames("connect", options, [...CONNECTING]);
    const connection = new Connection(urls, options, dial);
    const client = new Client(connection, options.maxBuffered);
    void connection.run();
    if (options.wait !== false)
      await connection.waiters.until(() => connection.broker || connection.end);
    if (connection.end) throw connection.end;
    return client;
  }

  /** The one that it is connected to, as `cluster/broker`. */
  get broker(): string | null {
    return this.#connection.broker;
  }

  /**
   * Queue an event, and resolve to its id once a broker has acknowledged it. Events keep the order
   * of the calls, whether or not you await each.
   */
  publish(attributes: object, options: PublishOptions = {}): Promise<string> {
    return attempt(() => {
      checkNames("publish", options, [...SENDING, "ttl", "retainKey", "id"]);
      return this.#outbox.publish(attributes, options);
    });
  }

  /** Leave a key with no value. It takes its turn among the events of that priority. */
  forget(retainKey: string, options: Pick<PublishOptions, "priority"> = {}): Promise<unknown> {
    return attempt(() => {
      checkNames("forget", options, ["priority"]);
      return this.#outbox.forget(retainKey, options.priority);
    });
  }

  /** Wait until all so far is acknowledged. It rejects if one of those is refused. */
  async flush(): Promise<void> {
    await Promise.all(this.#outbox.pending);
  }

  /** Subscribe to a filter or a query, and resolve once that is in force on every broker. */
  async subscribe<T = Attributes>(
    filter = "",
    options: SubscribeOptions = {},
  ): Promise<Subscription<T>> {
    checkNames("subscribe", options, [...SELECTING, "since", "current", "latestBy", "onGap"]);
    const subscription = new Subscription<T>(this.#connection, this.#outbox, filter, options);
    await subscription.feed.open();
    return subscription;
  }

  /** Open a live view. Its rows may still be on their way when this resolves. */
  async view<T = Attributes>(filter = "", options: ViewOptions = {}): Promise<View<T>> {
    checkNames("view", options, [...SELECTING]);
    const view = new View<T>(this.#connection, this.#outbox, filter, options);
    await view.feed.open();
    return view;
  }

  /** Publish an event, and resolve to the first reply. */
  async request<T = Attributes>(
    attributes: object,
    options: RequestOptions = {},
  ): Promise<Event<T>> {
    checkNames("request", options, [...SENDING, "timeout"]);
    if (!this.#mailbox || this.#mailbox.hasFailed) {
      this.#mailbox = new Mailbox(this.#connection, this.#outbox);
    }
    return this.#mailbox.request(attributes, options);
  }

  /** Flush for up to `timeout`, and disconnect. It rejects if an event is left unacknowledged. */
  async close(options: WaitOptions = {}): Promise<void> {
    const timeout = timeoutOf("close", options) ?? 10_000;
    const connection = this.#connection;
    const giveUp = () => {
      const left = `${this.#outbox.pending.length} events were not acknowledged within ${timeout} ms`;
      const message = `${left} of closing, and may not have been published${connection.excuse}`;
      connection.finish(new ClosedError(message));
    };
    const timer = setTimeout(giveUp, within("timeout", timeout, 0));
    const outcomes = await Promise.allSettled(this.#outbox.pending);
    clearTimeout(timer);
    connection.finish(new ClosedError("the client is closed"));
    for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
  }
}
