"""The public names, by introspection. Types are spelt out here, as each Python has its own way."""

import collections.abc
import contextlib
import inspect
import sys
import types
import typing

import contrada
import contrada.simulations
import contrada.testing
from contrada.client.api import connect_options, subscribe_options
from contrada.protocol.values import Instance, Model

MODULES = (contrada, contrada.testing, contrada.simulations)
EXPORTS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in sorted(module.__all__)
}
PRIVATE = "PRIVATE:"
"""Marks a type of ours that a public signature names, and that is not exported."""

_NAMES = {value: name.rpartition(".")[2] for name, value in EXPORTS.items()}
_RESULTS = {
    contrada.simulations.Run,
    contrada.simulations.LinkLoad,
    contrada.simulations.BrokerLoad,
}
_DEFAULTS = {
    contrada.ConnectOptions: connect_options.DEFAULTS,
    contrada.SubscribeOptions: subscribe_options.DEFAULTS,
}
_SYNTAX = {
    "await": ("__await__",),
    "with": ("__enter__", "__exit__"),
    "async with": ("__aenter__", "__aexit__"),
    "for": ("__iter__",),
    "next()": ("__next__",),
    "async for": ("__aiter__", "__anext__"),
    "len()": ("__len__",),
    "[]": ("__getitem__",),
    "&": ("__and__",),
    "|": ("__or__",),
    "==": ("__eq__",),
}


def describe():
    return dict(
        _class(name, value) if isinstance(value, type) else describe_function(name, value)
        for name, value in EXPORTS.items()
    )


def is_constructed_by_users(kind):
    """The library makes all others, and their constructors are private."""
    if kind in (contrada.Filter, contrada.Query, contrada.Gap):
        return True
    is_simulated = kind.__name__ in contrada.simulations.__all__
    return is_simulated and kind not in _RESULTS and not is_protocol(kind)


def members(kind):
    """By name, each with the class that defines it. Those of the standard library are left out."""
    found = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        names = [*vars(base), *inspect.get_annotations(base)]
        found |= {name: base for name in names if not name.startswith("_")}
    return dict(sorted(found.items()))


def describe_class(kind):
    lines = {}
    for base in kind.__mro__[1:]:
        if base in _NAMES or base.__module__ == "builtins" or base is collections.abc.Mapping:
            lines |= {} if base in (object, BaseException) else {f"base {_spell(base)}": {}}
    if parameters := getattr(kind, "__parameters__", ()):
        lines[f"is generic in {len(parameters)} type"] = {}
    for syntax, methods in _SYNTAX.items():
        own = (getattr(kind, name, None) for name in methods)
        if all(inspect.isfunction(method) for method in own):
            lines[f"supports {syntax}"] = {}
    if is_constructed_by_users(kind):
        lines |= [describe_function("__init__", kind.__init__, sys.modules[kind.__module__])]
    return lines | dict(_member(base, name) for name, base in members(kind).items())


def _class(name, kind):
    if typing.is_typeddict(kind):
        hints = sorted(typing.get_type_hints(kind).items())
        keys = {f"{key}: {_spell(hint)} = {_DEFAULTS[kind][key]!r}": {} for key, hint in hints}
        return f"options {name}", keys
    if is_protocol(kind):
        # Users implement it, so one more method would break them.
        return f"protocol {name}({', '.join(members(kind))})", describe_class(kind)
    return f"class {name}", describe_class(kind)


def _member(kind, name):
    member, module = vars(kind).get(name), sys.modules[kind.__module__]
    if isinstance(member, property):
        return f"{name}: {_spell(member.fget.__annotations__['return'], module)}", {}
    if isinstance(member, classmethod | staticmethod) or inspect.isfunction(member):
        return describe_function(name, getattr(kind, name))
    return f"{name}: {_spell(inspect.get_annotations(kind).get(name, type(member)), module)}", {}


def describe_function(name, function, module=None):
    plain = inspect.unwrap(function)
    module = module or sys.modules[plain.__module__]
    signature = inspect.signature(plain)
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    lines, required = {}, []
    for position, each in enumerate(parameters, 1):
        label = {
            each.POSITIONAL_ONLY: f"{position}. (unnamed)",
            each.POSITIONAL_OR_KEYWORD: f"{position}. {each.name}",
            each.VAR_POSITIONAL: f"{position}. *{each.name}",
            each.KEYWORD_ONLY: f"keyword {each.name}",
            each.VAR_KEYWORD: "keywords",
        }[each.kind]
        default = "" if each.default is each.empty else f" = {_value(each.default)}"
        lines[f"{label}: {_spell(each.annotation, module)}{default}"] = {}
        if not default and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            required.append(each.name)
    result, form = signature.return_annotation, "def"

    def is_made(is_generator, manager):
        """Whether it gives that kind of context manager, by a decorator or by its annotation."""
        return (plain is not function and is_generator(plain)) or typing.get_origin(
            result
        ) is manager

    if inspect.iscoroutinefunction(plain):
        form = "async def"
    elif is_made(inspect.isasyncgenfunction, contextlib.AbstractAsyncContextManager):
        result, form = typing.get_args(result)[0], "async with"
    elif is_made(inspect.isgeneratorfunction, contextlib.AbstractContextManager):
        result, form = typing.get_args(result)[0], "with"
    if name != "__init__":
        lines[f"gives {_spell(result, module)}"] = {}
    return f"{form} {name}({', '.join(required)})", lines


def _value(default):
    return "..." if callable(default) else repr(default)


def _spell(hint, module=None):
    def each(hints):
        return [_spell(one, module) for one in hints]

    if isinstance(hint, typing.ForwardRef | str):
        text = getattr(hint, "__forward_arg__", hint)
        try:
            return _spell(eval(text, vars(module)), module)
        except (NameError, TypeError):  # It is for type checkers only.
            return text
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return " | ".join(sorted(set(each(arguments)), key=lambda text: (text == "None", text)))
    if origin is typing.Literal:
        return " | ".join(sorted(map(repr, arguments)))
    if origin in (typing.Unpack, typing.Annotated):
        return _spell(arguments[0], module)
    if origin:
        return f"{_spell(origin)}[{', '.join(each(arguments))}]"
    if isinstance(hint, list):
        return f"[{', '.join(each(hint))}]"
    if isinstance(hint, typing.TypeVar):
        return "T"
    if hint in (None, types.NoneType, Ellipsis):
        return "..." if hint is Ellipsis else "None"
    if hint is Instance:  # A protocol that every dataclass meets.
        return "dataclass"
    if hint is Model:
        return "pydantic model"
    if hint not in _NAMES and is_ours(hint):
        return PRIVATE + hint.__name__
    return _NAMES.get(hint, hint.__name__)


def is_ours(kind):
    return kind.__module__.startswith("contrada.")


def is_protocol(kind):
    return typing.Protocol in getattr(kind, "__bases__", ())
