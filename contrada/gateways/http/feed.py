"""GET /feed: the newest events that match a filter, as an Atom feed (RFC 4287)."""

import base64
import hashlib
import re
import uuid
from datetime import UTC, datetime
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from contrada.covering.query import Query
from contrada.errors import InputError
from contrada.files.json_lines import to_json
from contrada.gateways.http import tickets
from contrada.gateways.http.admission import Admission, Quota
from contrada.gateways.http.newest import find_newest
from contrada.gateways.http.options import FILTERING, Options
from contrada.gateways.local import named_user
from contrada.protocol.event import Event

FEEDS = Quota("requests for feeds", 8)

_USUAL_ENTRIES, _MOST_ENTRIES = 50, 200
_LONGEST_TITLE, _LONGEST_CONTENT = 200, 16_384
_NAMESPACE = uuid.UUID("5f0c8f0e-6a0b-4f0d-9d55-1b7c3e52a4c1")
_NEVER = datetime(1970, 1, 1, tzinfo=UTC)
# What XML forbids, and what its parsers would change.
_UNFIT_FOR_XML = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class _Entry(NamedTuple):
    id: str
    time: datetime
    title: str
    content: str


async def feed(admission: Admission, request: Request) -> Response:
    options = Options.of_query(request.scope["query_string"], (*FILTERING, "limit", "ticket"))
    query, limit = options.filter(), _limit(options.text("limit"))
    if query._totals:
        raise InputError("a feed lists events: follow totals at /events")
    try:
        token = _token(admission, request, options, query)
        async with admission.client(request, "feed", FEEDS, token) as client:
            entries, is_complete = await find_newest(client._driver, query, limit, _entry_of)
    except HTTPException as error:
        if error.status_code == 401:
            # Feed readers ask for a password only when they are told of this scheme.
            error.headers = {"www-authenticate": 'Basic realm="contrada", charset="UTF-8", Bearer'}
        raise
    body = _document(admission.server.cluster.name, query, entries, is_complete)
    tag = f'"{hashlib.blake2b(body, digest_size=16).hexdigest()}"'
    # A proxy that compresses makes the tag weak, so it is looked for within the header.
    if tag in (known := request.headers.get("if-none-match", "")) or known == "*":
        return Response(None, 304, {"etag": tag})
    return Response(body, 200, {"etag": tag}, "application/atom+xml; charset=utf-8")


def _limit(text: str | None) -> int:
    if text is None:
        return _USUAL_ENTRIES
    if not (re.fullmatch("[0-9]{1,3}", text) and 1 <= int(text) <= _MOST_ENTRIES):
        raise InputError(f"limit is a whole number from 1 to {_MOST_ENTRIES}, not {text!r:.40}")
    return int(text)


def _token(admission: Admission, request: Request, options: Options, query: Query) -> str | None:
    """From a ticket, or from a user's name and token. None leaves it to a bearer's header."""
    cluster = admission.server.cluster
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    try:
        if (ticket := options.text("ticket")) is not None:
            return tickets.redeem(cluster, ticket, query)[0]
        if scheme.lower() != "basic":
            return None
        try:
            name, _, token = base64.b64decode(credentials).decode().partition(":")
        except ValueError:
            name = token = ""
        if not named_user(cluster, name, token):
            raise HTTPException(401, "give a user's name, and its token as the password")
        return token
    except HTTPException:
        admission.denied += 1
        raise


def _entry_of(event: Event) -> _Entry:
    content, title = to_json(event.to_dict()), event.get("title")
    return _Entry(
        event._trusted_id,
        event.published_at,
        _cut(title if isinstance(title, str) and title else content, _LONGEST_TITLE),
        _cut(content, _LONGEST_CONTENT),
    )


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _document(cluster: str, query: Query, entries: list[_Entry], is_complete: bool) -> bytes:
    """The same entries make the same bytes, at any broker."""
    root = Element("feed", xmlns="http://www.w3.org/2005/Atom")
    _add(root, "id", uuid.uuid5(_NAMESPACE, ascii(("feed", cluster, str(query)))).urn)
    _add(root, "title", _cut(f"{cluster}: {query}", _LONGEST_TITLE))
    if not is_complete:
        _add(root, "subtitle", "Some events may be missing: not every log was read in time.")
    _add(root, "updated", (entries[0].time if entries else _NEVER).isoformat())
    _add(SubElement(root, "author"), "name", cluster)
    for entry in entries:
        element = SubElement(root, "entry")
        _add(element, "id", uuid.uuid5(_NAMESPACE, ascii(("event", cluster, entry.id))).urn)
        _add(element, "title", entry.title, type="text")
        _add(element, "updated", entry.time.isoformat())
        _add(element, "content", entry.content, type="text")
    document: bytes = tostring(root, "utf-8", xml_declaration=True)
    return document


def _add(parent: Element, tag: str, text: str, **attributes: str) -> None:
    """What XML cannot hold is written as JSON would escape it."""
    escaped = _UNFIT_FOR_XML.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    SubElement(parent, tag, attributes).text = escaped
