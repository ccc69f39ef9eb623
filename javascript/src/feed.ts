import { type Connection, errorOf, fieldsOf, type Part } from "./connection.js";
import { ClosedError, type ContradaError, InputError } from "./errors.js";
import type { Answer } from "./messages.js";
import { checkNames, type UpdateOptions, type ViewOptions } from "./options.js";
import { Waiters } from "./waiting.js";

export interface Reader {
  /** The further fields of each `subscribe`. */
  fields(): string;
  receive(answer: Answer): void;
  onLost(): void;
}

/** What a subscription and a view share: a filter that is put in force on every connection. */
export class Feed implements Part {
  /** Why no more will come. */
  end: ContradaError | null = null;
  readonly waiters = new Waiters();
  readonly connection: Connection;
  readonly #reader: Reader;
  readonly #eventType: string | undefined;
  /** The last that a broker has taken. So a bad update cannot end the feed when it resumes. */
  #query: string;
  #id: number | null = null;
  #isInForce = false;
  #updating: Promise<unknown> = Promise.resolve();

  constructor(connection: Connection, filter: string, options: ViewOptions, reader: Reader) {
    this.connection = connection;
    this.#reader = reader;
    this.#eventType = options.eventType;
    this.#query = this.#queryOf(filter, options);
  }

  /** Resolves once it is in force. */
  async open(): Promise<void> {
    if (this.connection.end) throw this.connection.end;
    this.connection.parts.add(this);
    if (this.connection.broker) this.onWelcome();
    await this.#inForce();
  }

  async update(filter: string, options: UpdateOptions): Promise<void> {
    checkNames("update", options, ["params"]);
    const query = this.#queryOf(filter, options);
    const done = this.#updating.then(async () => {
      do await this.#inForce();
      while (
        !(await this.connection.inquire(`"type":"update","subscription":${this.#id},${query}`))
      );
      this.#query = query;
    });
    this.#updating = done.catch(() => {});
    await done;
  }

  /** A message about it, for this connection only. */
  say(message: object): void {
    if (this.#id !== null) this.connection.say({ ...message, id: this.#id });
  }

  close(what: string): void {
    this.say({ type: "unsubscribe" });
    this.onEnd(new ClosedError(`the ${what} is closed`));
  }

  onWelcome(): void {
    const fields = `"type":"subscribe","envelope":true,${this.#query},${this.#reader.fields()}`;
    this.#id = this.connection.ask(fields, (answer) => {
      if (answer.type === "error") return this.onEnd(errorOf(answer));
      this.#isInForce ||= answer.type === "subscribed";
      this.#reader.receive(answer);
      this.waiters.wake();
    });
  }

  onLost(): void {
    [this.#id, this.#isInForce] = [null, false];
    this.#reader.onLost();
  }

  onEnd(error: ContradaError): void {
    this.end ??= error;
    if (this.#id !== null) this.connection.forget(this.#id);
    this.connection.parts.delete(this);
    this.onLost();
    this.waiters.wake();
  }

  async #inForce(): Promise<void> {
    await this.waiters.until(() => this.#isInForce || this.end);
    if (this.end) throw this.end;
  }

  #queryOf(filter: string, { params }: UpdateOptions): string {
    if (typeof filter !== "string") {
      throw new InputError('a filter is text, such as "price < :limit", and options come after it');
    }
    return fieldsOf({ filter, params, event_type: this.#eventType }, "query");
  }
}
