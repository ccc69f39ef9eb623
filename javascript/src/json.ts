// JSON that keeps every value exact. An event's integers have 64 bits, and a number only 53.

import { InputError } from "./errors.js";

const MAX_NESTING = 33;
const MAY_HAVE_LONG_INTEGER = /[:,[] ?-?\d{16}/;
const TOKENS = /\\.|"|-?\d[\d.eE+-]*/g;
/** No text of an event can hold half of a surrogate pair. */
const MARK = "\udfff";

/** As `JSON.parse`, but an integer that a number cannot hold becomes a bigint. */
export function parse(text: string): unknown {
  if (!MAY_HAVE_LONG_INTEGER.test(text)) return JSON.parse(text);
  let isInString = false;
  const marked = text.replace(TOKENS, (token) => {
    if (token === '"') isInString = !isInString;
    const isLong = !isInString && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
    return isLong ? `"${MARK}${token}"` : token;
  });
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value[0] === MARK ? BigInt(value.slice(1)) : value,
  );
}

/** As `JSON.stringify`, but it refuses what that would lose, and names the `path` to it. */
export function stringify(value: unknown, path: string, depth = 0): string {
  if (value === null || value === undefined || Number.isNaN(value)) return "null";
  switch (typeof value) {
    case "string":
    case "boolean":
      return JSON.stringify(value);
    case "number":
      if (!Number.isFinite(value)) return value > 0 ? "1e999" : "-1e999";
      // Its plain digits would be read as an integer, and not the same one.
      return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : `${value}`;
    case "bigint":
      if (value >= -(2n ** 64n) && value < 2n ** 64n) return `${value}`;
      throw new InputError(`${path} is an integer of more than 64 bits: send it as a string`);
    case "object":
      if (depth <= MAX_NESTING) return stringifyObject(value, path, depth + 1);
      throw new InputError(`${path} is nested too deeply, or holds itself`);
    default:
      throw new InputError(`${path} is a ${typeof value}, which no event can hold`);
  }
}

function stringifyObject(value: object, path: string, depth: number): string {
  if (Array.isArray(value)) {
    return `[${Array.from(value, (item, at) => stringify(item, `${path}[${at}]`, depth))}]`;
  }
  if (value instanceof Date) {
    if (Number.isNaN(value.getTime())) throw new InputError(`${path} is an invalid Date`);
    // With microseconds, as Python's are, so that the two sort together.
    return `"${value.toISOString().replace("Z", "000Z")}"`;
  }
  if (ArrayBuffer.isView(value) || value instanceof ArrayBuffer) {
    throw new InputError(`${path} is binary: send it as the payload`);
  }
  if ("toJSON" in value && typeof value.toJSON === "function") {
    return stringify(value.toJSON(), path, depth);
  }
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (kind !== "Object") {
    throw new InputError(`${path} is of type ${kind}: make it an array or a plain object`);
  }
  const pairs = Object.entries(value)
    .filter(([, item]) => item !== undefined)
    .map(([key, item]) => `${JSON.stringify(key)}:${stringify(item, `${path}.${key}`, depth)}`);
  return `{${pairs}}`;
}

export function toBase64(payload: Uint8Array | string): string {
  const bytes = typeof payload === "string" ? new TextEncoder().encode(payload) : payload;
  if (!(bytes instanceof Uint8Array)) throw new InputError("a payload is a Uint8Array or text");
  let binary = "";
  // A call takes only so many arguments.
  for (let at = 0; at < bytes.length; at += 8192) {
    binary += String.fromCharCode(...bytes.subarray(at, at + 8192));
  }
  return btoa(binary);
}

export function fromBase64(text: string): Uint8Array {
  const binary = atob(text);
  return new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
}

/** 32 hexadecimal digits that nobody can guess. */
export function secret(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
