"""What users may rely on stays as it is pinned, is documented, and shows nothing else."""

import ast
import inspect
import re
from collections.abc import Mapping
from pathlib import Path

import pytest

import contrada
from tests.compatibility import typed_program
from tests.compatibility.surface import DESCRIBERS, as_text, facts, path_of, python, verdict
from tests.compatibility.surface.python import EXPORTS, MODULES

ROOT = Path(__file__).parent.parent.parent
PAGES = {page: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
MANUAL = "\n".join(PAGES.values())
CLASSES = [value for value in EXPORTS.values() if isinstance(value, type)]


def pinned(part):
    return facts(path_of(part).read_text())


@pytest.mark.parametrize("part", DESCRIBERS)
def test_it_is_as_pinned(part):
    if message := verdict(path_of(part).read_text(), as_text(DESCRIBERS[part]())):
        pytest.fail(message, pytrace=False)


@pytest.mark.parametrize(
    ("changed", "opening"),
    [
        ("def f(a: int, b: int = 1) -> int: ...", ""),
        ("def f(a: int, b: int = 1, c: int = 2) -> int: ...", "This was only added"),
        ("def f(a: int, b: int = 1, *, c: int = 2) -> int: ...", "This was only added"),
        ("def f(a: int, b: int = 1, *, c: int) -> int: ...", "A BREAK"),
        ("def f(a: int, c: int = 2, b: int = 1) -> int: ...", "A BREAK"),
        ("def f(a: int, *, b: int = 1) -> int: ...", "A BREAK"),
        ("def f(a: int, b: int = 2) -> int: ...", "A BREAK"),
        ("def f(a: int, b: int = 1) -> str: ...", "A BREAK"),
        ("def f(a: int) -> int: ...", "A BREAK"),
        ("async def f(a: int, b: int = 1) -> int: ...", "A BREAK"),
    ],
)
def test_a_break_is_told_from_an_addition(changed, opening):
    def listing(source):
        exec(source, scope := {"__name__": "builtins"})
        return as_text(dict([python.describe_function("f", scope["f"])]))

    message = verdict(listing("def f(a: int, b: int = 1) -> int: ..."), listing(changed))
    assert re.split("[.:]", message)[0] == opening


def test_no_signature_needs_a_private_type():
    assert [fact for fact in facts(as_text(python.describe())) if python.PRIVATE in fact[-1]] == []


def test_live_objects_show_only_what_is_pinned():
    met = set()
    for each in typed_program.main():
        kind = next(base for base in type(each).__mro__ if base in CLASSES)
        standard = (dir(base) for base in kind.__mro__ if not python.is_ours(base))
        shown = {name for name in dir(each) if not name.startswith("_")}.difference(*standard)
        # A class may also give a standard method, such as a map's `items`, a meaning of its own.
        overridden = python.members(kind).keys() & dir(Mapping)
        assert shown | overridden == python.members(kind).keys(), kind
        met.add(kind)
    made_by_us = {
        kind
        for kind in CLASSES
        if not (python.is_constructed_by_users(kind) or python.is_protocol(kind))
        and not issubclass(kind, Exception | dict)
    }
    assert made_by_us <= met


def test_everything_has_a_docstring():
    things = dict(EXPORTS)
    for kind in CLASSES:
        for name, base in python.members(kind).items():
            member = vars(base).get(name)
            if inspect.isfunction(member) or isinstance(member, property):
                things[f"{kind.__name__}.{name}"] = member
    # A dataclass with none is given its signature.
    bare = [n for n, thing in things.items() if re.match(r"$|\w+\(", thing.__doc__ or "")]
    assert bare == []


def test_every_error_is_exported_unless_it_never_leaves_the_library():
    errors = {value for value in vars(contrada.errors).values() if isinstance(value, type)}
    assert all(issubclass(error, contrada.Error) for error in errors)
    assert errors - set(CLASSES) == {contrada.errors.TlsError}  # It becomes a ConnectError.


@pytest.mark.parametrize("name", [name for name in contrada.__all__ if name.startswith("Sync")])
def test_the_blocking_client_has_what_the_async_one_does(name):
    def offer(kind):
        text = re.sub(r"Opening\[(.*)\]$", r"\1", as_text(python.describe_class(kind)), flags=re.M)
        return re.sub(r"async |Sync|supports next\(\)\n", "", text)

    expected = offer(getattr(contrada, name.removeprefix("Sync")))
    # `subscribe` gives some kind of subscription, which its overloads tell apart.
    assert offer(getattr(contrada, name)) == expected.replace(
        "gives Any", "gives Subscription[Any]"
    )


def test_every_async_class_has_a_blocking_twin():
    for kind in CLASSES:
        if any(
            inspect.iscoroutinefunction(getattr(kind, name, None)) for name in python.members(kind)
        ):
            assert f"Sync{kind.__name__}" in contrada.__all__


def test_the_api_page_lists_exactly_the_exports():
    sections = re.findall(
        r"^## `([\w.]+)`\n(.*?)(?=^## )", PAGES[ROOT / "docs/api.md"], re.S | re.M
    )
    listed = [
        f"{module}.{name}"
        for module, text in sections
        for cell in re.findall(r"^\| (`.*?) \|", text, re.M)
        for name in re.findall(r"`(\w+)`", cell)
    ]
    assert sorted(listed) == sorted(EXPORTS)


def test_the_manual_names_every_member_option_flag_route_and_metric():
    words = {name for kind in CLASSES for name in python.members(kind)}
    words |= {" ".join(fact[0].split()[:2]) for fact in pinned("commands")}
    words |= {fact[1] for fact in pinned("commands") if len(fact) == 2 and fact[1][0] == "-"}
    words |= {fact[-1].split()[1].removeprefix("contrada_") for fact in pinned("http")}
    written = {*re.findall(r"[\w-]+", MANUAL), *re.findall(r"contrada \w+|/\w*", MANUAL)}
    assert sorted(words - written) == []


def test_the_manual_and_the_examples_use_only_public_names():
    public = {*EXPORTS, *(module.__name__ for module in MODULES)}
    programs = [
        *re.findall(r"```python\n(.*?)```", MANUAL, re.S),
        *(path.read_text() for path in [*ROOT.glob("examples/*.py"), Path(typed_program.__file__)]),
    ]
    used = set()
    for node in (node for program in programs for node in ast.walk(ast.parse(program))):
        if isinstance(node, ast.Import):
            used |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            used |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute):
            assert not re.match("_[a-z]", node.attr) or ast.unparse(node.value) == "self"
            if ast.unparse(node.value) in public - EXPORTS.keys():
                used.add(ast.unparse(node))
    assert {name for name in used if name.partition(".")[0] == "contrada"} <= public
