// The package as Node sees it. Its own WebSocket came only with version 22, and takes no `ca`.

import { Buffer } from "node:buffer";
import { WebSocket } from "ws";
import { Client } from "./client.js";
import { InputError } from "./errors.js";
import type { ConnectOptions } from "./options.js";

export * from "./errors.js";

export async function connect(
  urls: string | readonly string[],
  options: ConnectOptions = {},
): Promise<Client> {
  const ca = options.ca === undefined ? undefined : Buffer.from(options.ca);
  if (ca && !ca.includes("-----BEGIN CERTIFICATE-----")) {
    throw new InputError(
      'ca holds no certificate: give the file\'s contents, readFileSync("ca.pem")',
    );
  }
  return Client.open(urls, options, (url, events) => {
    const socket = new WebSocket(url, { ca });
    socket.on("open", events.open);
    socket.on("message", (data) => events.message(data.toString()));
    socket.on("error", (error) => events.close(explain(error)));
    socket.on("close", (code, reason) =>
      events.close(`${reason}` || "the connection was lost", code),
    );
    // A polite close would wait for a broker that may be dead.
    return { send: (text) => socket.send(text), close: () => socket.terminate() };
  });
}

function explain({ code = "", message }: Error & { code?: string }): string {
  const said = message.trim() || code;
  if (/SELF_SIGNED|UNABLE_TO_(VERIFY|GET_ISSUER)/.test(code)) {
    return `${said}: give the cluster's ca.pem as ca`;
  }
  const isWrongPort = /^(EPROTO|ECONNRESET|HPE_|ERR_SSL)/.test(code);
  return isWrongPort
    ? `${said}: check that this is its http address, and whether it has TLS`
    : said;
}
