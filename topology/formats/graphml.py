"""GraphML, straight from expat, which knows each element's line. Nested graphs are flattened."""

from dataclasses import dataclass, field
from xml.parsers import expat

from contrada.topology.formats.builder import GraphBuilder
from contrada.topology.measures import fold, is_read


@dataclass(slots=True)
class _Element:
    tag: str
    line: int
    attributes: dict[str, str]
    text: list[str] = field(default_factory=list)
    data: dict[str, str] = field(default_factory=dict)


def read_graphml(text: str, builder: GraphBuilder) -> None:
    _Reader(builder).read(text)


class _Reader:
    def __init__(self, builder: GraphBuilder) -> None:
        self._builder = builder
        self._parser = expat.ParserCreate()
        self._open: list[_Element] = []
        self._key_names: dict[str, str] = {}
        self._defaults: dict[str, dict[str, str]] = {"node": {}, "edge": {}}
        self._has_graph = False
        self._skipped_lines = 0

    def read(self, text: str) -> None:
        # Expat refuses even a blank line above the declaration.
        self._skipped_lines = text.count("\n", 0, len(text) - len(text.lstrip()))
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.CharacterDataHandler = lambda piece: self._open[-1].text.append(piece)
        self._parser.EntityDeclHandler = self._refuse_declaration
        self._parser.AttlistDeclHandler = self._refuse_declaration
        try:
            self._parser.Parse(text.lstrip().replace("\xa0", " "), True)
        except expat.ExpatError as error:
            cause = f"{expat.ErrorString(error.code)} at column {error.offset + 1}"
            raise self._builder.error(self._line(), f"not valid XML: {cause}") from None

    def _line(self) -> int:
        return self._parser.CurrentLineNumber + self._skipped_lines

    def _refuse_declaration(self, *declaration: object) -> None:
        raise self._builder.error(
            self._line(),
            "entities are refused, and so are attribute lists, as they can expand without bound: "
            "write their text in place",
        )

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        tag, line = name.rpartition(":")[2], self._line()
        if not self._open and tag != "graphml":
            raise self._builder.error(line, f"expected <graphml>, but found <{name[:40]}>")
        if tag == "hyperedge":
            raise self._builder.error(line, "a link has two ends: write <edge>, not <hyperedge>")
        if tag == "graph" and len(self._open) == 1:
            if self._has_graph:
                raise self._builder.error(line, "this is a second graph: keep one in each file")
            self._has_graph = True
        self._open.append(_Element(tag, line, attributes))
        self._builder.check_depth(line, len(self._open))

    def _end(self, name: str) -> None:
        element = self._open.pop()
        get, text = element.attributes.get, "".join(element.text).strip()
        match element.tag:
            case "default":
                self._open[-1].data["default"] = text
            case "key":
                self._declare(element)
            case "data" if text:
                key = get("key", "")
                self._open[-1].data[self._key_names.get(key, key)] = text
            case "node":
                self._builder.add_node(
                    element.line, get("id"), self._defaults["node"] | element.data
                )
            case "edge":
                data = self._defaults["edge"] | element.data
                self._builder.add_edge(element.line, get("source"), get("target"), data)

    def _declare(self, key: _Element) -> None:
        identifier = key.attributes.get("id", "")
        name = self._key_names[identifier] = fold(key.attributes.get("attr.name", identifier))
        if "default" not in key.data or not is_read(name):
            return
        for tag, defaults in self._defaults.items():
            if key.attributes.get("for", "all") in (tag, "all"):
                defaults[name] = key.data["default"]
