// Asking the broker. The token travels in a header, and in nothing else.

const PATIENCE_MILLISECONDS = 15_000;
const PAUSE_MILLISECONDS = 1000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** What to tell the user of a failed request. */
export const reason = (error) =>
  error instanceof Refusal ? error.message : "the broker does not answer";

/** The time between two requests, or less if `signal` is aborted. */
export const pause = (signal = new AbortController().signal) =>
  new Promise((resolve) => {
    setTimeout(resolve, PAUSE_MILLISECONDS);
    signal.onabort = resolve;
  });

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (text) => sessionStorage.setItem("token", text),
  forget: () => sessionStorage.removeItem("token"),
};

async function post(route, body, signal) {
  const headers = { "content-type": "application/json" };
  if (token.get()) {
    // A header holds bytes, not characters.
    const bytes = new TextEncoder().encode(token.get());
    headers.authorization = `Bearer ${String.fromCharCode(...bytes)}`;
  }
  const response = await fetch(`dashboard/${route}`, { method: "POST", headers, body, signal });
  if (!response.ok) throw new Refusal(response.status, (await response.json()).error);
  return response;
}

/** `body` is JSON text, so that a typed event reaches the broker exactly as typed. */
export async function ask(route, body = "{}") {
  return (await post(route, body, AbortSignal.timeout(PATIENCE_MILLISECONDS))).json();
}

export let actionsTaken = 0;

/** Ask for a change. Even one that fails may have been made in part. */
export const act = (route, body) => ask(route, JSON.stringify(body)).finally(() => actionsTaken++);

/** Each line of a streamed answer, until it ends, falls silent, or `signal` is aborted. */
export async function* follow(route, body, signal) {
  const ending = new AbortController();
  const giveUpLater = () => setTimeout(() => ending.abort(), PATIENCE_MILLISECONDS);
  let timer = giveUpLater();
  try {
    const response = await post(route, body, AbortSignal.any([signal, ending.signal]));
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let piece; !(piece = await reader.read()).done; ) {
      clearTimeout(timer);
      timer = giveUpLater();
      const lines = (unfinished + piece.value).split("\n");
      unfinished = lines.pop();
      yield* lines.map((line) => JSON.parse(line));
    }
  } finally {
    clearTimeout(timer);
    ending.abort();
  }
}
