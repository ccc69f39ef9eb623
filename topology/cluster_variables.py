"""`${NAME}` in a cluster file.

One file serves every host, and a host sets only the variables that its brokers need. So a key whose
variable is unset is left out at first, and becomes a mistake only if a broker here needs it.
"""

import os
import re
from collections.abc import Callable, Collection, Mapping

from contrada.files.yaml_document import Place, Value, YamlDocument, describe
from contrada.topology.model import GATEWAYS, Link

VARIABLE = re.compile(r"\$\{([^}]*)(\}?)")

_QUOTE_OR_VARIABLE = re.compile(rf"""{VARIABLE.pattern}|['"]""")
# What a shell or a template would have replaced, and a cluster file does not.
_FOREIGN_VARIABLE = re.compile(
    r"\$(?:[A-Z_][A-Z0-9_]*|env:\w+|\(.*\))|%[A-Z_][A-Z0-9_]*%|`.*`|\{\{.*\}\}"
)
_HOST_KEYS = ("address", "listen", *GATEWAYS, "via")


class Variables:
    def __init__(self, document: YamlDocument) -> None:
        self._document = document
        self.unset: dict[Place, str] = {}
        """The places that were left out, and why."""
        self.needs_tokens = False
        """Whether a broker will run by this reading of the file. `check_needed` sets it."""
        self.expanded = self._expand(document.data, ())

    def is_unreadable(self, place: Place) -> bool:
        """Whether something was written here that could not be read."""
        return place in self.unset or self._document.has_mistake(place)

    def unknown_hosts(self) -> list[str]:
        return [
            f"{self._document.name}:{self._document.line(place)}: {place[-1]}: {message}"
            for place, message in self.unset.items()
            if place[-1] in _HOST_KEYS
        ]

    def check_needed(
        self, will_run: Callable[[str], bool], brokers: Collection[str], links: Mapping[Place, Link]
    ) -> None:
        self.needs_tokens = any(map(will_run, brokers))
        ours = {place: link for place, link in links.items() if will_run(link.dialler)}
        dialled = {link.listener for link in ours.values() if not link.via}
        for place, message in self.unset.items():
            match place:
                case ("brokers", str(name), "address") if name in dialled:
                    self._document.complain(place, message)
                case ("brokers", str(name), _, *_) if not will_run(name):
                    pass
                case ("links", _, "via") if place[:2] not in ours:
                    pass
                case ("users", _, "token" | "token_file") if not self.needs_tokens:
                    pass
                case ("webhooks", _, "url" | "secret" | "secret_file"):
                    pass  # Their reader knows whose they are.
                case _:
                    self._document.complain(place, message)

    def _expand(self, value: Value, place: Place) -> Value:
        if isinstance(value, list):
            items = [self._expand(item, (*place, index)) for index, item in enumerate(value)]
            if place[:1] == ("users",) and any(each[:-1] == place for each in self.unset):
                self.unset[place] = next(why for at, why in self.unset.items() if at[:-1] == place)
                self.unset = {at: why for at, why in self.unset.items() if at[:-1] != place}
            if place[:1] != ("brokers",):
                return items
            return [item for index, item in enumerate(items) if (*place, index) not in self.unset]
        if isinstance(value, dict):
            expanded = {key: self._expand(item, (*place, key)) for key, item in value.items()}
            return {key: item for key, item in expanded.items() if (*place, key) not in self.unset}
        if value is None or not self._has_its_variables(value, place):
            return value
        if _holds_filter(place):
            return _expand_filter(value)
        return VARIABLE.sub(lambda found: os.environ[found[1]], value)

    def _has_its_variables(self, value: str, place: Place) -> bool:
        may_be_secret = place[:1] in (("users",), ("webhooks",))
        variables = VARIABLE.findall(value)
        is_malformed = not all(closing and name.isidentifier() for name, closing in variables)
        # Otherwise `$TOKEN` would itself be the token, and easy to guess.
        if is_malformed or (may_be_secret and _FOREIGN_VARIABLE.fullmatch(value)):
            shown = "it" if may_be_secret else describe(value)
            self.unset[place] = f"{shown} has a bad variable: write ${{NAME}}"
            self._document.complain(place, self.unset[place])
            return False
        for name, _ in variables:
            if name not in os.environ:
                self.unset[place] = f"the environment variable {name} is not set: export it"
            elif (may_be_secret or _holds_filter(place)) and not os.environ[name].strip():
                # It would shorten a token, or widen a filter such as team <> '${TEAM}'.
                self.unset[place] = f"the environment variable {name} is empty: give it a value"
        return place not in self.unset


def _holds_filter(place: Place) -> bool:
    match place:
        case ("users", _, "publish" | "subscribe") | ("peers", _, "export" | "import"):
            return True
    return place[:1] in (("queues",), ("webhooks",)) and place[2:] == ("filter",)


def _expand_filter(text: str) -> str:
    """Between quotes, a variable's value stays text, even if it holds a quote."""
    open_quote = ""

    def replace(found: re.Match[str]) -> str:
        nonlocal open_quote
        if found[1] is not None:
            return os.environ[found[1]].replace(open_quote, open_quote * 2)
        if open_quote in ("", found[0]):
            open_quote = "" if open_quote else found[0]
        return found[0]

    return _QUOTE_OR_VARIABLE.sub(replace, text)
