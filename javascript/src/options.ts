import { InputError } from "./errors.js";

export type Priority = "low" | "normal" | "high";

/** W3C trace context, as OpenTelemetry's propagators write it. */
export interface Trace {
  traceparent?: string | undefined;
  tracestate?: string | undefined;
}

/** Events of one origin that a subscription may have missed. */
export interface Gap {
  origin: string;
  start: number;
  end: number | null;
  reason: string;
  priority: Priority;
}

export interface Status {
  /** As `cluster/broker`, while connected. */
  broker: string | null;
  /** Why it is not connected. */
  reason: string | null;
}

export interface ConnectOptions {
  token?: string | undefined;
  /** What the list of clients calls it. */
  name?: string | undefined;
  /** In Node, the contents of the cluster's ca.pem. */
  ca?: string | Uint8Array | undefined;
  /** With false, `connect` returns at once, and the client begins offline. */
  wait?: boolean | undefined;
  /** How many events may be unacknowledged: 100,000 by default. */
  maxBuffered?: number | undefined;
  /** Milliseconds between heartbeats: 2,000 by default. A broker that misses three is left. */
  heartbeat?: number | undefined;
  /** Told when a connection opens or ends, and of each attempt that fails. */
  onStatus?: ((status: Status) => void) | undefined;
}

export interface ReplyOptions {
  /** Bytes that travel with the event, and that no filter reads. Text is sent as UTF-8. */
  payload?: Uint8Array | string | null | undefined;
  /** Its class, as `Order` or `Document/Order`. */
  eventType?: string | undefined;
  trace?: Trace | undefined;
}

export interface RequestOptions extends ReplyOptions {
  priority?: Priority | undefined;
  /** Milliseconds to wait for the reply: 10,000 by default. */
  timeout?: number | undefined;
}

export interface PublishOptions extends ReplyOptions {
  priority?: Priority | undefined;
  /** Milliseconds after which it is no longer delivered. */
  ttl?: number | undefined;
  /** Keep it as this key's value, for views and `current`. */
  retainKey?: string | undefined;
  /** An idempotency key, for work that your program may redo. Resending needs none. */
  id?: string | undefined;
}

export interface UpdateOptions {
  /** The values of the filter's `:names`. */
  params?: Record<string, unknown> | undefined;
}

export interface ViewOptions extends UpdateOptions {
  /** Only events of this class, or of one below it. */
  eventType?: string | undefined;
}

export interface SubscribeOptions extends ViewOptions {
  /** First replay from this time, or from so many milliseconds ago, or from `"10m"` ago. */
  since?: Date | number | string | undefined;
  /** First the retained values, and then what changes. */
  current?: boolean | undefined;
  /** Of the waiting events that agree on these attributes, keep only the newest. */
  latestBy?: string | string[] | undefined;
  /** Told of each gap. Without it, gaps go to `console.warn`. */
  onGap?: ((gap: Gap) => void) | undefined;
}

export interface WaitOptions {
  /** In milliseconds. */
  timeout?: number | undefined;
}

/** A timer that is set for longer fires at once. */
const LONGEST_TIMER = 2 ** 31 - 1;

/** A misspelt option would otherwise be ignored in silence. */
export function checkNames<T extends object>(what: string, given: T, known: (keyof T)[]): void {
  if (typeof given !== "object" || given === null) {
    throw new InputError(`the options of ${what} are an object, not ${String(given)}`);
  }
  const unknown = Object.keys(given).find((name) => !known.includes(name as keyof T));
  if (unknown !== undefined) {
    throw new InputError(`${what} has no option ${unknown}: it takes ${known.join(", ")}`);
  }
}

export function timeoutOf(what: string, options: WaitOptions): number | undefined {
  checkNames(what, options, ["timeout"]);
  return options.timeout;
}

export function within(what: string, value: number, least: number, most = LONGEST_TIMER): number {
  if (typeof value === "number" && value >= least && value <= most) return value;
  throw new InputError(`${what} is a number from ${least} to ${most}, not ${String(value)}`);
}
