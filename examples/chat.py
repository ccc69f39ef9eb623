"""A chat room over two brokers, with private messages and an ignore list. It needs no set-up."""

import contrada
import contrada.testing


class Member:
    def __init__(self, name: str, client: contrada.SyncClient) -> None:
        self.name = name
        self.client = client
        self.ignored: list[str] = []
        self.messages = client.subscribe(self.filter())

    def filter(self) -> contrada.Filter:
        # Names are bound as parameters, so none can change what the filter means.
        wanted = contrada.Filter("to IS NULL OR to = :me", params={"me": self.name})
        for name in [self.name, *self.ignored]:
            wanted &= contrada.Filter("sender <> :name", params={"name": name})
        return wanted

    def ignore(self, name: str) -> None:
        self.ignored.append(name)
        self.messages.update(self.filter())

    def say(self, text: str, to: str | None = None) -> None:
        self.client.publish({"sender": self.name, "to": to, "text": text})
        self.client.flush()

    def read(self) -> None:
        message = self.messages.get(timeout=30)
        how = " in private" if "to" in message else ""
        print(f"{self.name} hears {message['sender']}{how}: {message['text']}")


with (
    contrada.testing.cluster("east", "west") as brokers,
    contrada.connect_sync(brokers.url("east")) as first,
    contrada.connect_sync(brokers.url("west")) as second,
    contrada.connect_sync(brokers.url("west")) as third,
):
    owl, fox, jay = Member("owl", first), Member("fox", second), Member("jay's bot", third)
    jay.say("buy seeds")
    owl.read()
    fox.read()
    owl.ignore(jay.name)
    jay.say("buy more seeds")
    fox.read()
    fox.say("is it always like this?", to="owl")
    owl.read()
    fox.say("good night")
    owl.read()
    jay.read()
