// One WebSocket at a time, to any of the brokers. When it ends or falls silent, the next is tried.
// Nothing here outlives a socket: each `Part` sends again what it needs, when the next one opens.

import { ConnectError, type ContradaError, InputError, RefusedError } from "./errors.js";
import { parse, stringify } from "./json.js";
import type { Answer, Failure, Message, Welcome } from "./messages.js";
import { type ConnectOptions, within } from "./options.js";
import { tell, Waiters } from "./waiting.js";

export const MAX_MESSAGE_LENGTH = 1024 * 1024;

const SILENT_BEATS = 3;
const HANDSHAKE_MS = 5000;
const SHORTEST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 2000;
/** A long message may take this long for each character, and hold the heartbeats up. */
const SLOWEST_MS_PER_CHARACTER = 0.1;
const POLICY_VIOLATION = 1008;
/** The broker could not read a message, and would not if it were sent again. */
const UNREADABLE = [1003, 1007, 1009];

export interface Socket {
  send(text: string): void;
  close(): void;
}

export interface SocketEvents {
  open(): void;
  message(text: string): void;
  close(reason: string, code?: number): void;
}

export type Dial = (url: string, events: SocketEvents) => Socket;

export interface Part {
  /** Its fields of the hello. */
  hello?(): object;
  onWelcome(welcome: Welcome): void;
  onLost(): void;
  /** The client has ended for good. */
  onEnd(error: ContradaError): void;
}

interface Loss {
  reason: string;
  code: number | undefined;
  wasWelcomed: boolean;
}

export class Connection {
  broker: string | null = null;
  lost: string | null = "it has not connected yet";
  end: ContradaError | null = null;
  readonly parts = new Set<Part>();
  readonly waiters = new Waiters();
  readonly #urls: string[];
  readonly #options: ConnectOptions;
  readonly #heartbeat: number;
  readonly #dial: Dial;
  readonly #listeners = new Map<number, (answer: Answer) => void>();
  #socket: Socket | null = null;
  #drop: (reason: string) => void = () => {};
  #ids = 0;
  /** The broker's last reading, which keeps our retained values in order through a failover. */
  #clock: string | undefined;

  constructor(urls: string | readonly string[], options: ConnectOptions, dial: Dial) {
    this.#urls = [urls].flat().map(socketUrl);
    if (!this.#urls.length) throw new InputError("connect needs the URL of at least one broker");
    if (options.ca && this.#urls.some((url) => url.startsWith("ws:"))) {
      throw new InputError("ca is given, but a URL has no TLS: write https://");
    }
    this.#heartbeat = within("heartbeat", options.heartbeat ?? 2000, 50, 5000);
    this.#options = options;
    this.#dial = dial;
  }

  /** Keep a connection until the client ends. */
  async run(): Promise<void> {
    const count = this.#urls.length;
    let mayGiveUp = this.#options.wait !== false;
    let failures: Loss[] = [];
    let [quickEnds, denials] = [0, 0];
    for (let turn = 0; !this.end; turn++) {
      const began = performance.now();
      const loss = await this.#converse(this.#urls[turn % count] as string);
      if (UNREADABLE.includes(loss.code ?? 0)) this.finish(new ConnectError(loss.reason));
      if (loss.wasWelcomed) [mayGiveUp, failures, denials] = [false, [], 0];
      else if (failures.push(loss) === count) {
        // A hello that was only slow gets the same code as a wrong token, but hardly twice.
        denials = failures.some(({ code }) => code === POLICY_VIOLATION) ? denials + 1 : 0;
        const reasons = failures.splice(0).map(({ reason }) => reason);
        if (mayGiveUp || denials > 1) {
          this.finish(new ConnectError(`could not connect to ${reasons.join("; nor to ")}`));
        }
      }
      const hasLasted = loss.wasWelcomed && performance.now() - began > LONGEST_PAUSE_MS;
      quickEnds = hasLasted ? 0 : quickEnds + 1;
      if (quickEnds % count === 0) await this.#pause(quickEnds / count);
    }
  }

  /** Send a message under a new id. `listener` gets the answers until `forget`, or a loss. */
  ask(fields: string, listener: (answer: Answer) => void): number {
    const id = this.#ids++;
    this.#listeners.set(id, listener);
    this.#socket?.send(`{"id":${id},${fields}}`);
    return id;
  }

  forget(id: number): void {
    this.#listeners.delete(id);
  }

  /** The one answer to a message, or null if there is no connection, or it ends first. */
  async inquire(fields: string): Promise<Answer | null> {
    if (!this.broker) return null;
    let answer = null as Answer | null;
    const id = this.ask(fields, (given) => {
      answer = given;
      this.forget(id);
      this.waiters.wake();
    });
    await this.waiters.until(() => !this.#listeners.has(id));
    if (answer?.type === "error") throw errorOf(answer);
    return answer;
  }

  /** A message that has no answer, and that matters only to this connection. */
  say(message: object): void {
    if (this.broker) this.#socket?.send(JSON.stringify(message));
  }

  finish(error: ContradaError): void {
    if (this.end) return;
    this.end = error;
    for (const part of this.parts) part.onEnd(error);
    this.#drop(error.message);
    this.waiters.wake();
  }

  /** To add to the message of a timeout. */
  get excuse(): string {
    return this.lost ? ` (the client is not connected: ${this.lost})` : "";
  }

  /** It is random, so that a broker's clients do not all come back at once. */
  async #pause(rounds: number): Promise<void> {
    const longest = Math.min(SHORTEST_PAUSE_MS * 2 ** rounds, LONGEST_PAUSE_MS);
    await this.waiters.until(() => this.end, (longest * (1 + Math.random())) / 2).catch(() => {});
  }

  #converse(url: string): Promise<Loss> {
    return new Promise((resolve) => {
      let isOver = false;
      // Counted in beats, so that a page or a process that has slept does not blame the broker.
      let beatsLeft = Math.max(SILENT_BEATS, HANDSHAKE_MS / this.#heartbeat);
      const timer = setInterval(() => {
        if (--beatsLeft < 0) close(this.broker ? "its heartbeats stopped" : "it did not answer");
      }, this.#heartbeat);

      const close = (why: string, code?: number) => {
        if (isOver) return;
        isOver = true;
        clearInterval(timer);
        const loss = { reason: `${url}: ${why}`, code, wasWelcomed: this.broker !== null };
        this.#lose(loss.reason);
        resolve(loss);
      };
      const message = (text: string) => {
        if (isOver) return;
        try {
          const received = parse(text) as Message;
          const coming = received.type === "heartbeat" ? (received.next_length ?? 0) : 0;
          beatsLeft = SILENT_BEATS + (coming * SLOWEST_MS_PER_CHARACTER) / this.#heartbeat;
          this.#receive(received);
        } catch (error) {
          close(`its message made no sense (${error})`);
        }
      };
      this.#drop = close;
      try {
        this.#socket = this.#dial(url, { open: () => isOver || this.#greet(), message, close });
      } catch (error) {
        close(String(error));
      }
    });
  }

  #greet(): void {
    const { token, name = "javascript" } = this.#options;
    const hello = { token, name, heartbeat: this.#heartbeat / 1000, clock: this.#clock };
    for (const part of this.parts) Object.assign(hello, part.hello?.());
    this.#socket?.send(JSON.stringify({ type: "hello", ...hello }));
  }

  #receive(message: Message): void {
    if ("clock" in message) this.#clock = message.clock;
    if (message.type === "welcome") {
      this.#setStatus(message.broker, null);
      for (const part of this.parts) part.onWelcome(message);
    } else if (message.type === "heartbeat") {
      if (message.clock) this.say(message);
    } else if (message.type === "error" && message.status >= 500) {
      // The fault is this broker's, so ask another, or this one later.
      if (this.#listeners.has(message.id)) this.#drop(message.error);
    } else {
      this.#listeners.get(message.id)?.(message);
    }
  }

  #lose(reason: string): void {
    this.#socket?.close();
    this.#socket = null;
    this.#listeners.clear();
    for (const part of this.parts) part.onLost();
    this.#setStatus(null, reason);
  }

  #setStatus(broker: string | null, reason: string | null): void {
    [this.broker, this.lost] = [broker, reason];
    tell(this.#options.onStatus, { broker, reason });
    this.waiters.wake();
  }
}

export function errorOf({ status, error }: Failure): ContradaError {
  return status === 400 ? new InputError(error) : new RefusedError(error);
}

/** A message's JSON without its braces. Most of the room is left for what a resume adds. */
export function fieldsOf(message: object, what: string): string {
  const text = stringify(message, what);
  const limit = MAX_MESSAGE_LENGTH / 4;
  if (text.length <= limit) return text.slice(1, -1);
  throw new InputError(`${what} takes ${text.length} characters: the limit is ${limit}`);
}

function socketUrl(text: string): string {
  if (!(/^(http|ws)s?:\/\//i.test(text) && URL.canParse(text))) {
    const example = "its http address, such as http://127.0.0.1:8470";
    throw new InputError(`${JSON.stringify(text)} is not a broker's URL: give ${example}`);
  }
  const { protocol, host, pathname } = new URL(text);
  return `${protocol.replace("http", "ws")}//${host}${pathname.replace(/(\/events)?\/?$/, "")}/events`;
}
