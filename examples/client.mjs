// A Contrada client for Node, with no packages. docs/protocol.md explains each step.
//
//   node client.mjs HOST:PORT pub < events.jsonl
//   node client.mjs HOST:PORT sub FILTER COUNT CURSOR_FILE
//
// It has one connection and one priority. It leaves out TLS, redialling, payloads, expiry, and
// dropping the duplicates of a publisher that has moved.

import { randomBytes } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { createInterface } from "node:readline";

const WINDOW_SIZE = 1024 * 1024;
const SILENT_BEATS = 3;

// CBOR

function head(major, number) {
  if (number < 24) return Buffer.from([(major << 5) | Number(number)]);
  const power = [2 ** 8, 2 ** 16, 2 ** 32, Infinity].findIndex((end) => number < end);
  const bytes = Buffer.alloc(8);
  bytes.writeBigUInt64BE(BigInt(number));
  return Buffer.concat([Buffer.from([(major << 5) | (24 + power)]), bytes.subarray(-(1 << power))]);
}

function encode(value) {
  const join = (...pieces) => Buffer.concat(pieces.flat());
  if (value === null) return Buffer.from([0xf6]);
  if (typeof value === "boolean") return Buffer.from([value ? 0xf5 : 0xf4]);
  if (typeof value === "bigint" || Number.isSafeInteger(value)) {
    return value < 0 ? head(1, -1n - BigInt(value)) : head(0, value);
  }
  if (typeof value === "number") {
    const bytes = Buffer.alloc(9, 0xfb);
    bytes.writeDoubleBE(value, 1);
    return bytes;
  }
  if (typeof value === "string") return join(head(3, Buffer.byteLength(value)), Buffer.from(value));
  if (Buffer.isBuffer(value)) return join(head(2, value.length), value);
  if (Array.isArray(value)) return join(head(4, value.length), value.map(encode));
  const entries = Object.entries(value);
  return join(head(5, entries.length), entries.flat().map(encode));
}

function decode(bytes) {
  let at = 0;
  const take = (size) => bytes.subarray(at, (at += size));
  const narrow = (big) => (Number.isSafeInteger(Number(big)) ? Number(big) : big);
  function half(bits) {
    const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
    if (exponent === 31) return fraction ? NaN : sign * Infinity;
    return sign * (exponent ? 1024 + fraction : 2 * fraction) * 2 ** (exponent - 25);
  }
  function next() {
    const [major, info] = [bytes[at] >> 5, bytes[at++] & 31];
    const rest = take(info < 24 ? 0 : 1 << (info - 24));
    if (major === 7) {
      if (info < 24) return { 20: false, 21: true, 22: null }[info];
      if (info === 25) return half(rest.readUInt16BE());
      return info === 26 ? rest.readFloatBE() : rest.readDoubleBE();
    }
    const big = info < 24 ? BigInt(info) : BigInt(`0x${rest.toString("hex")}`);
    if (major < 2) return narrow(major ? -1n - big : big);
    const length = Number(big);
    if (major < 4) return major === 2 ? take(length) : take(length).toString();
    if (major === 4) return Array.from({ length }, next);
    return Object.fromEntries(Array.from({ length }, () => [next(), next()]));
  }
  return next();
}

// The client. Each frame that arrives is emitted under its name, with its fields.

class Client extends EventEmitter {
  #socket;
  #received = Buffer.alloc(0);
  #silentBeats = 0;
  #timer;
  #numbers = 0; // For requests, subscriptions and advertisements alike.
  #requests = new Map();
  #publisher = randomBytes(8).toString("hex");
  #attempt = randomBytes(6).readUIntBE(0, 6);
  #published = 0;
  #sentBytes = 0;
  #takenBytes = 0;

  async open(host, port, token = "") {
    this.#socket = connect({ host, port, noDelay: true });
    this.#socket.on("data", (data) => this.#read(data));
    this.#socket.on("error", (error) => this.emit("error", error));
    this.#socket.on("end", () => this.#fail("the broker closed the connection"));
    this.on("Goodbye", (reason) => this.#fail(reason));
    this.on("Checkpoint", (position, priority) => this.#send("Taken", position, priority));
    this.on("Taken", (position) => (this.#takenBytes = position));
    this.on("Unlogged", (_, reason) => this.#fail(reason));
    this.on("Done", (request, ...fields) => this.#answered(request).resolve(fields));
    this.on("Refused", (request, reason) => this.#answered(request).reject(new Error(reason)));

    this.#send("Hello", 2, 2, [], "node", null, token);
    const [, , , , heartbeatSeconds] = await once(this, "Welcome");
    this.welcomedAt = Date.now() / 1000;
    this.#timer = setInterval(() => {
      if (++this.#silentBeats > SILENT_BEATS) this.#fail("the broker is silent");
      else this.#send("Heartbeat");
    }, heartbeatSeconds * 1000);
  }

  close() {
    clearInterval(this.#timer);
    this.#send("Goodbye", "");
    this.#socket.end();
  }

  advertise(filter) {
    return this.#ask("Advertise", this.#numbers++, filter, null);
  }

  async publish(event) {
    while (this.#sentBytes - this.#takenBytes >= WINDOW_SIZE) await once(this, "Taken");
    const batch = encode([Object.keys(event), [Object.values(event)], null]);
    this.#send("Publish", this.#publisher, this.#attempt, this.#published++, batch);
    this.#send("Checkpoint", (this.#sentBytes += batch.length));
  }

  async flush() {
    while (this.#takenBytes < this.#sentBytes) await once(this, "Taken");
  }

  // `place` is empty, or as an earlier subscription left it. It is kept up to date.
  async subscribe(filter, place, onEvent) {
    const ours = this.#numbers++;
    const move = (origin, epoch, sequence) => (place.cursor[origin] = [epoch, sequence]);
    this.on("Progress", (origin, epoch, sequence, subscriptions) => {
      if (subscriptions.includes(ours)) move(origin, epoch, sequence);
    });
    this.on("Missed", (origin, [, , reason], subscriptions) => {
      if (!subscriptions.includes(ours)) return;
      console.error(`events of ${origin} may have been missed (${reason})`);
      if (reason === "gone") delete place.cursor[origin];
    });
    this.on("Deliver", ([origin, epoch, sequence], offsets, batch, targets, end) => {
      const target = targets.find(([subscription]) => subscription === ours);
      if (!target) return;
      const [names, rows] = decode(batch);
      const wanted = target[1] ?? [...rows.keys()];
      for (const row of wanted) {
        const pairs = names.map((name, column) => [name, rows[row][column]]);
        const own = pairs.filter(([name, v]) => v !== null && !name.startsWith("$contrada"));
        const after = sequence + (offsets ? offsets[row] : row) + 1;
        if (row === wanted.at(-1)) move(origin, epoch, end);
        else if (!names.includes("$contrada_group")) move(origin, epoch, after);
        onEvent(Object.fromEntries(own));
      }
    });

    if (place.cursor) {
      const cursor = Object.entries(place.cursor).map((entry) => entry.flat());
      const resume = [cursor, this.welcomedAt - place.startedAt, null, true, place.running];
      await this.#ask("Subscribe", ours, [filter], true, resume);
    } else {
      Object.assign(place, { cursor: {}, startedAt: Date.now() / 1000, running: [] });
      const [, running] = await this.#ask("Subscribe", ours, [filter]);
      place.running = this.running = running ?? this.running ?? [];
    }
  }

  #ask(name, ...fields) {
    const request = this.#numbers++;
    this.#send(name, request, ...fields);
    return new Promise((resolve, reject) => this.#requests.set(request, { resolve, reject }));
  }

  #answered(request) {
    const promise = this.#requests.get(request);
    this.#requests.delete(request);
    return promise;
  }

  #send(...frame) {
    if (!this.#socket.writable) return;
    const [length, body] = [Buffer.alloc(4), encode(frame)];
    length.writeUInt32BE(body.length);
    this.#socket.write(Buffer.concat([length, body]));
  }

  #read(data) {
    this.#silentBeats = 0;
    this.#received = Buffer.concat([this.#received, data]);
    while (this.#received.length >= 4) {
      const end = 4 + this.#received.readUInt32BE();
      if (this.#received.length < end) return;
      this.emit(...decode(this.#received.subarray(4, end)));
      this.#received = this.#received.subarray(end);
    }
  }

  #fail(reason) {
    if (!this.#socket.writableEnded) this.emit("error", new Error(reason));
  }
}

// The two commands

async function pub(client) {
  await client.advertise("TRUE");
  for await (const line of createInterface(process.stdin)) await client.publish(JSON.parse(line));
  await client.flush();
  client.close();
}

async function sub(client, filter, count, file) {
  const place = existsSync(file) ? JSON.parse(readFileSync(file)) : {};
  await client.subscribe(filter, place, (event) => {
    if (count-- <= 0) return;
    console.log(JSON.stringify(event, (_, v) => (typeof v === "bigint" ? `${v}` : v)));
    if (count > 0) return;
    writeFileSync(file, JSON.stringify(place));
    client.close();
  });
  console.error("subscribed");
}

const [address, command, ...rest] = process.argv.slice(2);
const [, host, port] = address.match(/([^/]+):(\d+)$/);
const client = new Client();
await client.open(host, Number(port), process.env.CONTRADA_TOKEN);
await { pub, sub }[command](client, ...rest);
