// What a broker sends on a WebSocket. docs/http.md describes each message.

import type { Gap, Priority, Trace } from "./options.js";

export interface Envelope extends Trace {
  id: string;
  origin: string;
  published_at: string;
  attributes: object;
  payload: string | null;
  priority?: Priority;
  retain_key?: string;
  retained?: boolean;
  removed?: boolean;
  transaction?: string;
  event_type?: string;
  reply_to?: string;
  in_reply_to?: string;
  ttl?: number;
}

export interface Welcome {
  type: "welcome";
  broker: string;
  clock: string;
  id_prefixes: Record<Priority, string>;
}

export interface Failure {
  type: "error";
  status: number;
  error: string;
  event?: number;
}

export interface Events {
  type: "events";
  events: Envelope[];
  last_event_id?: string;
  seen?: Record<string, number | bigint>;
  cost?: number;
}

/** One that repeats the id of a message of ours. */
export type Answer =
  | Failure
  | Events
  | { type: "published"; clock: string }
  | { type: "subscribed" | "progress"; last_event_id: string }
  | ({ type: "gap" } & Gap)
  | { type: "complete"; complete: boolean }
  | { type: "listeners"; nobody: boolean }
  | { type: "reset" | "updated" };

export type Message =
  Welcome | { type: "heartbeat"; clock?: string; next_length?: number } | (Answer & { id: number });
