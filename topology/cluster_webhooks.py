"""The cluster file's webhooks. A URL may be as secret as a key, so no message quotes either."""

import base64
import re
from collections.abc import Callable, Collection
from pathlib import Path
from urllib.parse import urlsplit

from contrada.errors import FileError
from contrada.files.text import read_text
from contrada.files.yaml_document import Place, Value, YamlDocument
from contrada.files.yaml_values import resolve_path
from contrada.protocol.hosts import is_loopback
from contrada.topology.cluster_schema import WebhookSection, check_broker, check_name
from contrada.topology.cluster_security import quotable
from contrada.topology.cluster_variables import Variables
from contrada.topology.model import Queue, Webhook

_EXAMPLE = 'NAME: {broker: hub, filter: ..., url: "${URL}", secret: "${SECRET}"}'
_MAKE_SECRET = "make one with: echo whsec_$(openssl rand -base64 32)"
_HOST = re.compile(r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f:.]*:[0-9a-f:.]*")
_LONGEST_URL = _LONGEST_SECRET_FILE = 8000
_SHORTEST_KEY, _MOST_KEYS = 24, 2
_LEASE_MARGIN_SECONDS = 30


class WebhookReader:
    """Notes its mistakes in `document`."""

    def __init__(self, document: YamlDocument, variables: Variables, directory: Path) -> None:
        self._document, self._variables, self._directory = document, variables, directory
        self.queues: dict[str, Queue] = {}
        self.webhooks: dict[str, Webhook] = {}
        """Only those whose broker will run here, as no other host need have their secrets."""

    def read(
        self,
        values: Value,
        brokers: Collection[str],
        taken: Collection[str],
        will_run: Callable[[str], bool],
    ) -> None:
        document = self._document
        if not isinstance(values, dict | None):
            document.complain(("webhooks",), f"write each as {_EXAMPLE}")
            return
        for name, value in (values or {}).items():
            place = ("webhooks", name)
            if not isinstance(value, dict):
                document.complain(place[:1], f"write each as {_EXAMPLE}", document.line(place))
                continue
            check_name(document, place, name)
            if name in taken:
                document.complain(place, "a queue has this name, and a webhook is a queue too")
            keys = quotable(document, place, value, WebhookSection.model_fields)
            if (section := document.validate(WebhookSection, keys, place)) is None:
                continue
            check_broker(document, (*place, "broker"), section.broker, brokers)
            self._check_given(place, keys)
            self.queues[name] = queue = Queue(
                name,
                section.broker,
                section.filter,
                section.timeout + _LEASE_MARGIN_SECONDS,
                section.max_tries,
                section.max_size,
                is_webhook=True,
                retry_delay=section.retry_delay,
            )
            if will_run(section.broker):
                url, secrets = self._url(place, section), self._keys(place, section)
                self.webhooks[name] = Webhook(
                    queue, url, secrets, section.format, section.timeout, section.concurrency
                )

    def _check_given(self, place: Place, keys: Collection[str]) -> None:
        def has(key: str) -> bool:
            return key in keys or self._variables.is_unreadable((*place, key))

        if not has("url"):
            self._document.complain(place, "add url: https://...")
        if not (has("secret") or has("secret_file")):
            self._document.complain(place, f"add secret or secret_file, and {_MAKE_SECRET}")
        elif has("secret") and has("secret_file"):
            self._document.complain(place, "keep either secret or secret_file: each can hold two")

    def _is_there(self, place: Place, text: str) -> bool:
        if why := self._variables.unset.get(place):
            self._document.complain(place, why)
        return bool(text)

    def _url(self, entry: Place, section: WebhookSection) -> str:
        place, url = (*entry, "url"), section.url
        if self._is_there(place, url) and (fault := _fault_in(url, section.insecure)):
            self._document.complain(place, fault)
        return url

    def _keys(self, entry: Place, section: WebhookSection) -> tuple[bytes, ...]:
        try:
            if self._is_there(place := (*entry, "secret"), section.secret):
                return _parse_keys(section.secret)
            if self._is_there(place := (*entry, "secret_file"), section.secret_file):
                if section.secret_file.startswith("whsec_"):
                    raise ValueError("this takes a path: for the secret itself, write secret")
                path = resolve_path(self._directory, section.secret_file)
                return _parse_keys(read_text(path, _LONGEST_SECRET_FILE))
        except (FileError, ValueError) as error:
            self._document.complain(place, str(error))
        return ()


def _fault_in(url: str, is_insecure: bool) -> str | None:
    if len(url) > _LONGEST_URL:
        return f"longer than the most, {_LONGEST_URL:,} characters"
    if not re.fullmatch("[!-~]+", url):
        return "write it in ASCII, with %20 for a space, %C3%A9 for é, and a host as xn--..."
    try:
        parts = urlsplit(url)
        is_valid = parts.port != 0 and parts.scheme in ("http", "https")
    except ValueError:
        is_valid = False
    if not (is_valid and _HOST.fullmatch(host := parts.hostname or "")):
        return "write a URL such as https://example.com/hook or https://example.com:8443/hook"
    if parts.scheme == "http" and not (is_insecure or is_loopback(host)):
        return (
            "events would leave this host in the clear: use https, or, on a network that you "
            "trust, give this webhook insecure: true"
        )
    return None


def _parse_keys(text: str) -> tuple[bytes, ...]:
    """As Standard Webhooks writes them. Two are the old and the new."""
    try:
        bare = (word.removeprefix("whsec_") for word in text.split())
        keys = tuple(
            base64.b64decode(each + "=" * (-len(each) % 4), validate=True) for each in bare
        )
    except ValueError:
        keys = ()
    if not keys or min(map(len, keys)) < _SHORTEST_KEY:
        raise ValueError(f"a secret is at least {_SHORTEST_KEY} bytes in base64: {_MAKE_SECRET}")
    if len(keys) > _MOST_KEYS:
        raise ValueError(f"a webhook has at most {_MOST_KEYS} secrets, the old and the new")
    return keys
