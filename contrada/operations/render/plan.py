"""The cluster file as it is written, on its way to the one that is deployed.

A loaded Cluster has its variables filled in, tokens among them. So each target edits the text's
own tree, where `${NAME}` is still a reference, and the loader only vouches for it.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast

import yaml

from contrada.errors import InputError
from contrada.files.yaml_document import NEEDS_ESCAPE, YamlDocument
from contrada.operations.render.names import (
    convert_distinctly,
    label,
    token_variable,
    webhook_variable,
)
from contrada.topology.cluster_data import means_memory
from contrada.topology.cluster_file import load_outline
from contrada.topology.cluster_variables import VARIABLE
from contrada.topology.model import Broker
from contrada.topology.tokens import is_hash

HEADER = "# Written by `contrada render`. Change the cluster file, and render again.\n"
FILE_NAME = "cluster.yaml"

_STOP_MARGIN_SECONDS = 20
_WEBHOOK_SECRETS = ("url", "secret")


class Step(NamedTuple):
    purpose: str
    commands: list[str]


class Deployment(NamedTuple):
    files: dict[str, str]
    """Their text, by path within the output directory."""
    steps: list[Step]


class Plan:
    def __init__(self, path: str) -> None:
        self.cluster = load_outline(path)
        self.tree = cast("dict[str, Any]", YamlDocument(path).data)
        self.notes: list[str] = []
        """What differs from the source in a way that its author should know."""
        self.name = label(self.tree.get("cluster") or self.cluster.name)
        self.labels = convert_distinctly("brokers", self.cluster.brokers, label)
        self.certificates = self.cluster.tls
        """Where they are before they are deployed."""
        self._refer_to_tokens()
        self._refer_to_webhook_secrets()
        self._spell_out_data_dirs()
        for variable in variables_in(self.tree):
            if not variable.isascii():
                raise InputError(
                    f"{path}: a service cannot be given the variable {variable}: "
                    "name it with A to Z, digits and '_'"
                )

    def entry(self, broker: str) -> dict[str, Any]:
        entry: dict[str, Any] = self.tree["brokers"][broker]
        return entry

    def has_disk(self, broker: str) -> bool:
        return not means_memory(self.entry(broker).get("data_dir") or "")

    def links(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Yield each link's dialler, listener and keys."""
        for link, written in zip(self.cluster.links, self.tree.get("links") or (), strict=True):
            yield link.dialler, link.listener, written if isinstance(written, dict) else {}

    def variables(self, broker: str) -> list[str]:
        """List the environment variables that this broker needs."""
        needed: list[object] = [self.entry(broker)]
        apart = ("brokers", "links", "webhooks")
        needed += [value for key, value in self.tree.items() if key not in apart]
        for name, keys in (self.tree.get("webhooks") or {}).items():
            is_own = self.cluster.queues[name].broker == broker
            needed += [v for key, v in keys.items() if is_own or key not in _WEBHOOK_SECRETS]
        for dialler, listener, keys in self.links():
            needed += [value for key, value in keys.items() if key != "via"]
            if dialler == broker:
                needed.append(keys.get("via") or self.entry(listener).get("address"))
        return variables_in(needed)

    def sizing(self, broker: str, section: str, key: str) -> Broker:
        """The broker as loaded, for a setting from which one of the target's is worked out."""
        sections = (self.entry(broker).get(section), self.tree.get(section))
        given = [keys for keys in sections if isinstance(keys, dict)]
        written = next((keys[key] for keys in given if key in keys), None)
        for variable in variables_in(written):
            self.note(
                f"{section}.{key} depends on {variable}. The files are sized for its value here, "
                "or for the default if it is not set."
            )
        return self.cluster.brokers[broker]

    def stop_seconds(self, broker: str) -> int:
        """How long to wait between SIGTERM and SIGKILL."""
        limits = self.sizing(broker, "limits", "drain_timeout").limits
        return round(limits.drain_timeout) + _STOP_MARGIN_SECONDS

    def peer_authorities(self, broker: str) -> dict[str, Path]:
        """The `ca` of each of its peers, by the name that it is given beside the broker's key."""
        peers = self.cluster.peers_of(broker).values()
        return {peer.authority_file: peer.authority for peer in peers if peer.authority}

    def move_certificates(self, directory: str) -> None:
        self.tree["tls"]["dir"] = directory
        for name, peer in self.cluster.peers.items():
            self.tree["peers"][name]["ca"] = f"{directory}/{peer.authority_file}"

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _spell_out_data_dirs(self) -> None:
        """Each target places each broker's folder by itself."""
        shared = self.tree.pop("data_dir", None)
        for name in self.labels:
            if shared and not self.entry(name).get("data_dir"):
                self.entry(name)["data_dir"] = (
                    shared if means_memory(shared) else f"{shared}/{name}"
                )

    def _refer_to_tokens(self) -> None:
        users = self.tree.get("users") or {}
        literal = [
            name
            for name, user in users.items()
            if user.keys() & {"token", "token_file"} and not _may_be_copied(user.get("token"))
        ]
        for name in literal:
            users[name].pop("token_file", None)
            users[name]["token"] = None
        taken = variables_in(self.tree)
        for name, variable in convert_distinctly("users", literal, token_variable).items():
            if variable in taken:
                raise InputError(
                    f"the token of {name} would become ${{{variable}}}, which the file uses for "
                    "something else: write a variable of your own in place of that token"
                )
            users[name]["token"] = f"${{{variable}}}"
            self.note(f"The token of {name} was not copied. Set {variable} to it.")

    def _refer_to_webhook_secrets(self) -> None:
        webhooks, taken = self.tree.get("webhooks") or {}, variables_in(self.tree)
        for name, start in convert_distinctly("webhooks", webhooks, webhook_variable).items():
            (keys := webhooks[name]).pop("secret_file", None)
            for key in _WEBHOOK_SECRETS:
                if key in keys and not VARIABLE.sub("", keys[key]).strip():
                    continue
                if (variable := f"{start}_{key.upper()}") in taken:
                    raise InputError(
                        f"the {key} of webhook {name} would become ${{{variable}}}, which the file "
                        "uses already: write one variable of your own for all of it"
                    )
                keys[key] = f"${{{variable}}}"
                self.note(f"The {key} of webhook {name} was not copied. Set {variable} to it.")


def _may_be_copied(token: str | list[str] | None) -> bool:
    """Only hashes and references to variables, which are no secrets."""
    if isinstance(token, list):
        return all(map(_may_be_copied, token))
    return token is not None and (is_hash(token) or not VARIABLE.sub("", token))


def variables_in(value: object) -> list[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return sorted({variable for item in items for variable in variables_in(item)})
    return sorted({name for name, _ in VARIABLE.findall(value)}) if isinstance(value, str) else []


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, _style(data))

    def represent_list(self, data: Iterable[object]) -> yaml.SequenceNode:
        items = list(data)
        is_short = all(isinstance(item, str) for item in items) and len(str(items)) < 80
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_short)


def _style(text: str) -> str | None:
    if NEEDS_ESCAPE.search(text):
        return '"'
    if "\n" in text:
        return "|"
    # Go's parsers, which read Compose files and manifests, take these for booleans and numbers.
    return "'" if re.fullmatch(r"[yYnN]|[0-9][0-9_]*[eE]-?[0-9]+|0[0-9oO][0-9]*", text) else None


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(list, _Dumper.represent_list)


def to_yaml(*documents: object) -> str:
    text = yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
    # `_style` has put each of these in double quotes, where it can be escaped.
    return HEADER + NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
