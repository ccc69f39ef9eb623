// An application that must compile against the installed package, with no other types at hand.

import { type Client, connect, ContradaError, type Event, type Gap } from "contrada";

interface Quote {
  symbol: string;
  price: number;
}

export async function main(token: string | undefined, gaps: Gap[]): Promise<string[]> {
  const client: Client = await connect(["http://a", "http://b"], { token, ca: new Uint8Array() });
  const quote: Quote = { symbol: "IBM", price: 99.5 };
  const texts = [await client.publish(quote, { priority: "high", payload: new Uint8Array() })];
  try {
    for await (const event of await client.subscribe<Quote>("", { onGap: (x) => gaps.push(x) })) {
      texts.push(event.attributes.price.toFixed(), await event.reply({}, { trace: event.trace }));
      // @ts-expect-error: a quote has no such attribute.
      texts.push(event.attributes.volume);
    }
    const view = await client.view<Quote>("price < :limit", { params: { limit: 5n } });
    for await (const change of view.changes()) texts.push(change.attributes.symbol);
    const reply: Event<Quote> = await client.request<Quote>({}, { timeout: 5 });
    // @ts-expect-error: there is no such priority.
    await client.publish(reply.attributes, { priority: "urgent" });
    // @ts-expect-error: only the view changes its rows.
    view.rows.clear();
  } catch (error) {
    if (error instanceof ContradaError) texts.push(error.message);
  }
  return texts;
}
