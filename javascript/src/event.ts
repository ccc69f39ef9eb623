import { InputError } from "./errors.js";
import { fromBase64 } from "./json.js";
import type { Envelope } from "./messages.js";
import { checkNames, type Priority, type ReplyOptions, type Trace } from "./options.js";
import { attempt, type Outbox } from "./outbox.js";

export type Attributes = Record<string, unknown>;

/** An event, as a subscriber sees it. Nothing checks that its attributes are a `T`. */
export class Event<T = Attributes> {
  readonly attributes: T;
  readonly payload: Uint8Array | null;
  /** What `publish` returned. */
  readonly id: string;
  /** Where it was published, as `cluster/broker`. */
  readonly origin: string;
  readonly publishedAt: Date;
  readonly priority: Priority;
  /** The names of its class and those above it, as `Quote/Trade`. */
  readonly eventType: string | null;
  readonly trace: Trace;
  readonly retainKey: string | null;
  /** Whether it is part of the state at the subscription's start, and not a change. */
  readonly retained: boolean;
  /** Whether it only says that `retainKey` no longer has a value that matches. */
  readonly removed: boolean;
  /** Opaque text that the events of one transaction share. */
  readonly transaction: string | null;
  readonly #replyTo: string | undefined;
  readonly #outbox: Outbox;

  /** @internal */
  constructor(envelope: Envelope, outbox: Outbox) {
    const { traceparent, tracestate } = envelope;
    this.attributes = envelope.attributes as T;
    this.payload = envelope.payload === null ? null : fromBase64(envelope.payload);
    this.id = envelope.id;
    this.origin = envelope.origin;
    this.publishedAt = new Date(envelope.published_at);
    this.priority = envelope.priority ?? "normal";
    this.eventType = envelope.event_type ?? null;
    this.trace = { ...(traceparent && { traceparent }), ...(tracestate && { tracestate }) };
    this.retainKey = envelope.retain_key ?? null;
    this.retained = envelope.retained ?? false;
    this.removed = envelope.removed ?? false;
    this.transaction = envelope.transaction ?? null;
    this.#replyTo = envelope.reply_to;
    this.#outbox = outbox;
  }

  /** Whether its publisher waits for a `reply`. */
  get isRequest(): boolean {
    return this.#replyTo !== undefined;
  }

  /** Whether a subscription with this `eventType` would take it. Either may have more bases. */
  is(eventType: string): boolean {
    const theirs = this.eventType?.split("/") ?? [];
    const ours = eventType.replace(/\/$/, "").split("/");
    const end = theirs.indexOf(ours.at(-1) as string);
    return isAmong(ours, theirs) || (end >= 0 && isAmong(theirs.slice(0, end), ours.slice(0, -1)));
  }

  /** Answer a request, at its priority and in its trace. It resolves as `publish` does. */
  reply(attributes: object, options: ReplyOptions = {}): Promise<string> {
    return attempt(() => {
      checkNames("reply", options, ["payload", "eventType", "trace"]);
      if (!this.isRequest) {
        throw new InputError("nobody waits for a reply to this event: check isRequest first");
      }
      const all = { ...options, trace: options.trace ?? this.trace, priority: this.priority };
      return this.#outbox.publish(attributes, all, { in_reply_to: this.#replyTo });
    });
  }
}

/** Whether the names all come among the others, in order. */
function isAmong(names: string[], others: string[]): boolean {
  let next = 0;
  return names.every((name) => (next = others.indexOf(name, next) + 1) > 0);
}
