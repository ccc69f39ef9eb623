// Brokers, links, users and rates, from successive answers to "status".

const RATE_WINDOW_SECONDS = 4;

/** Names are the users', so one such as "constructor" must not find what objects inherit. */
export const own = (object, name) => (object && Object.hasOwn(object, name) ? object[name] : null);

export const linkKey = (one, other) => JSON.stringify([one, other].sort());

/** The names of the peer clusters from which a broker should be importing, and is not. */
export const peersDown = (facts) =>
  Object.keys(facts.peers).filter((name) => facts.peers[name].state === "down");

/** Null if none is known. */
export const sum = (values) =>
  values.every((value) => value === null)
    ? null
    : values.reduce((total, value) => total + value, 0);

const byName = new Intl.Collator("en", { numeric: true }).compare;

export class Overlay {
  brokers = new Map();
  links = new Map();
  users = [];
  #reports = [];

  take(report) {
    const age = (each) => report.seconds - each.seconds;
    this.#reports = [...this.#reports.filter((each) => age(each) > 0), report];
    while (this.#reports.length > 2 && age(this.#reports[0]) > RATE_WINDOW_SECONDS) {
      this.#reports.shift();
    }
    const names = [...Object.keys(report.brokers), ...report.unreachable].sort(byName);
    this.brokers = new Map(names.map((name) => [name, this.#broker(name)]));
    this.links = new Map(this.#linkKeys(report).map((key) => [key, this.#link(key)]));
    this.users = report.users.map((user) => this.#user(user));
  }

  /** Keep the last facts, but claim no rates. */
  freeze() {
    const last = this.#reports.at(-1);
    this.#reports = [];
    if (last) this.take(last);
  }

  /** Differs whenever a broker or a link has come or gone. */
  get fingerprint() {
    const reached = [...this.brokers.values()].filter((broker) => broker.facts);
    const active = [...this.links.values()].filter((link) => link.state === "active");
    return JSON.stringify([reached.map(({ name }) => name), active.map(({ key }) => key)]);
  }

  #broker(name) {
    const { brokers, joined, retiring } = this.#reports.at(-1);
    return {
      name,
      facts: own(brokers, name),
      joined: joined.includes(name),
      retiring: retiring.includes(name),
      published: this.#rate(name, (facts) => facts.events_published),
      delivered: this.#rate(name, (facts) => facts.events_delivered),
    };
  }

  #user(user) {
    const reached = [...this.brokers.values()].filter((broker) => broker.facts);
    const figure = (part, key) => (facts) => own(facts[part], user.name)?.[key] ?? 0;
    const total = (count) => sum(reached.map(({ facts }) => count(facts))) ?? 0;
    const isSlowing = ({ name, facts }) =>
      figure("quotas", "held_bytes")(facts) || this.#rate(name, figure("quotas", "slowed_seconds"));
    const published = figure("users", "events_published");
    return {
      ...user,
      connections: total(figure("users", "connections")),
      subscriptions: total(figure("users", "subscriptions")),
      published: sum(reached.map(({ name }) => this.#rate(name, published))),
      quota: reached.map(({ facts }) => own(facts.quotas, user.name)).find(Boolean),
      refusals: total(figure("quotas", "refusals")),
      slowedAt: reached.filter(isSlowing).map(({ name }) => name),
    };
  }

  /** A link that nobody can report stays on the map, so that a failure moves nothing. */
  #linkKeys(report) {
    const isSilent = (name) => report.unreachable.includes(name);
    const known = [...this.links.values()].map((link) => link.ends);
    const pairs = [...report.planned_links, ...known].filter((ends) => ends.some(isSilent));
    for (const [name, facts] of Object.entries(report.brokers)) {
      pairs.push(...Object.keys(facts.links).map((peer) => [name, peer]));
    }
    const drawable = pairs.filter((ends) => ends.every((name) => this.brokers.has(name)));
    return [...new Set(drawable.map((ends) => linkKey(...ends)))].sort();
  }

  #link(key) {
    const ends = JSON.parse(key);
    const ways = [ends, ends.toReversed()].map(([from, to]) => ({
      from,
      to,
      facts: own(this.brokers.get(from).facts?.links, to),
      sent: this.#rate(from, (facts) => own(facts.links, to)?.events_sent ?? 0),
      spared: this.#rate(from, (facts) => own(facts.links, to)?.events_spared ?? 0),
    }));
    const states = ways.map((way) => way.facts?.state);
    const state = ["down", "standby", "active"].find((each) => states.includes(each)) ?? "unknown";
    return { key, ends, ways, state };
  }

  #rate(name, count) {
    const last = this.#reports.at(-1);
    const now = own(last.brokers, name);
    // Counters start again with the broker.
    const first =
      now && this.#reports.find((r) => own(r.brokers, name)?.started_at === now.started_at);
    if (!first || first === last) return null;
    return Math.max(0, count(now) - count(first.brokers[name])) / (last.seconds - first.seconds);
  }
}
