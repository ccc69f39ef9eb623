import { Client } from "./client.js";
import type { Dial } from "./connection.js";
import { InputError } from "./errors.js";
import type { ConnectOptions } from "./options.js";

export type { Client } from "./client.js";
export * from "./errors.js";
export type { Attributes, Event } from "./event.js";
export type {
  ConnectOptions,
  Gap,
  Priority,
  PublishOptions,
  ReplyOptions,
  RequestOptions,
  Status,
  SubscribeOptions,
  Trace,
  UpdateOptions,
  ViewOptions,
  WaitOptions,
} from "./options.js";
export type { Subscription } from "./subscription.js";
export type { View } from "./view.js";

/** A browser does not tell a page why. */
const NOT_OPENED =
  "the broker is out of reach, its certificate is not trusted, or its http_origins lacks this site";

const dial: Dial = (url, events) => {
  const socket = new WebSocket(url);
  let wasOpen = false;
  socket.onopen = () => {
    wasOpen = true;
    events.open();
  };
  socket.onmessage = ({ data }) => events.message(data);
  socket.onclose = ({ code, reason }) => {
    events.close(reason || (wasOpen ? "the connection was lost" : NOT_OPENED), code);
  };
  return socket;
};

/**
 * Connect to the first of these brokers that answers, each given by its HTTP address. If the
 * connection is lost, the client moves among them until one answers, and carries on where it was.
 */
export async function connect(
  urls: string | readonly string[],
  options: ConnectOptions = {},
): Promise<Client> {
  if (options.ca) throw new InputError("ca is for Node: add ca.pem to the browser's authorities");
  return Client.open(urls, options, dial);
}
