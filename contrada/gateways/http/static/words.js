// Numbers and times, as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const whole = (number) => number.toLocaleString("en");

export const countOf = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

export const clock = (moment) => new Date(moment).toLocaleTimeString("en-GB");

export const dated = (moment) => `${new Date(moment).toLocaleDateString("sv")} ${clock(moment)}`;

export const cut = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** Names often differ only at the end. */
export function cutMiddle(text, most) {
  const letters = [...text];
  if (letters.length <= most) return text;
  const tail = Math.floor(most / 2);
  return [...letters.slice(0, most - tail - 1), "…", ...letters.slice(-tail)].join("");
}

/** Each name cut to `most` letters, or to as few more as tell it from the others. */
export function shortNames(names, most) {
  const short = new Map();
  for (let length = most; short.size < names.length; length++) {
    const cuts = Map.groupBy(names, (name) => cutMiddle(name, length));
    for (const [text, [name, twin]] of cuts) if (!twin && !short.has(name)) short.set(name, text);
  }
  return short;
}

export const clientName = ({ client, user }) => (user ? `${client} (${user})` : client);

const READERS = {
  subscription: "subscription of",
  durable: "durable subscription",
  queue: "queue",
  session: "session of",
  group: "shared subscription",
};

export const readerName = ({ kind, name, client, user }) =>
  `${READERS[kind]} ${clientName({ client: name ?? client, user })}`;

export const noAnswer = (brokers) => `No answer came from ${brokers.join(", ")}.`;

/** A rate is null until two answers have come. */
export function perSecond(rate) {
  if (rate === null) return "–";
  return `${compact.format(rate < 10 ? rate.toFixed(1) : Math.round(rate))}/s`;
}

export function duration(seconds) {
  if (seconds < 120) return `${compact.format(seconds.toFixed(1))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  const hours = Math.round(seconds / 3600);
  return hours < 48 ? `${hours} h` : `${whole(Math.floor(hours / 24))} d`;
}

export function size(bytes) {
  if (bytes < 1024) return countOf(bytes, "byte");
  if (bytes < 2 ** 20) return `${Math.round(bytes / 1024)} KiB`;
  return bytes < 2 ** 30
    ? `${(bytes / 2 ** 20).toFixed(1)} MiB`
    : `${(bytes / 2 ** 30).toFixed(1)} GiB`;
}
