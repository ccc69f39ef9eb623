"""The keys of the scenario file. Those of a generator or workload come from its signature."""

import functools
import inspect
import typing
from collections.abc import Callable, Collection
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, create_model

from contrada.errors import InputError
from contrada.files.spelling import suggest
from contrada.files.yaml_document import describe
from contrada.files.yaml_values import (
    Section,
    from_text,
    parse_number,
    parse_switch,
    parse_whole_number,
    path_like,
)
from contrada.simulations.faults import Crash, Cut, Destroy, Fault, Freeze, Roam
from contrada.simulations.scenario import DEFAULT_STRATEGIES, DEFAULT_TREE
from contrada.topology.graph import TREES
from contrada.topology.measures import LEAST_BANDWIDTH_MBPS, MOST_BANDWIDTH_MBPS
from contrada.units import parse_duration

DEFAULT_BROKERS = 50


def check_choice(noun: str, known: Collection[str], value: object) -> str:
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"{describe(value)} is not a {noun}: {suggest(str(value), known)}")
    return value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


_Values = Annotated[list[Any], BeforeValidator(_as_list)]


def _bandwidth_mbps(text: str) -> float:
    return parse_number(text, LEAST_BANDWIDTH_MBPS, MOST_BANDWIDTH_MBPS)


def _whole_number(value: object) -> object:
    return parse_whole_number(value) if isinstance(value, str) else value


_SECONDS = from_text(parse_duration, "5s")


class OptionsSection(Section):
    """The keys that go to `simulate` as they are."""

    tree: Annotated[str, AfterValidator(lambda text: check_choice("tree", TREES, text))] = (
        DEFAULT_TREE
    )
    bandwidth_mbps: Annotated[float | None, from_text(_bandwidth_mbps, "100")] = None
    mirrors: Any = None


class ScenarioSection(Section):
    topology: Any = None
    workload: Any = None
    tree: Any = None
    bandwidth_mbps: Any = None
    mirrors: Any = None
    faults: list[Any] | None = None
    strategies: _Values = Field(default=list(DEFAULT_STRATEGIES))
    seeds: _Values = Field(default=["1"])
    sweep: dict[str, Any] | None = None


class FaultSection(Section):
    at: Annotated[float, _SECONDS, Field(description="at: 5s")]
    crash: str | None = None
    destroy: str | None = None
    freeze: str | None = None
    cut: list[str] | None = None
    roam: str | None = None
    to: str | None = None
    disk: Annotated[bool | None, from_text(parse_switch, "true")] = None
    lasts: Annotated[float | None, _SECONDS] = Field(default=None, alias="for")

    def to_fault(self) -> Fault:
        if [self.crash, self.destroy, self.freeze, self.cut, self.roam].count(None) != 4:
            raise InputError(
                "give one of crash, destroy, freeze, cut and roam, as in {at: 5s, crash: b7}"
            )
        if self.disk is not None and self.crash is None:
            raise InputError("only a crash takes disk")
        if (self.to is None) != (self.roam is None) or (self.roam and self.lasts is not None):
            raise InputError("a roam, and only that, is written {at: 5s, roam: b1, to: b2}")
        if self.crash is not None:
            return Crash(self.at, self.crash, self.lasts, disk=bool(self.disk))
        if self.destroy is not None:
            return Destroy(self.at, self.destroy, self.lasts)
        if self.freeze is not None:
            return Freeze(self.at, self.freeze, self.lasts)
        if self.roam is not None and self.to is not None:
            return Roam(self.at, self.roam, self.to)
        if self.cut is None or len(self.cut) != 2:
            raise InputError("a cut names the two ends of a link, as in cut: [b1, b2]")
        return Cut(self.at, self.cut[0], self.cut[1], self.lasts)


class GraphFileSection(Section):
    file: Annotated[str, path_like("graphs/net.gml")]


@functools.cache
def section_for(maker: Callable[..., object]) -> type[Section]:
    """The keys of a generator or a workload: `kind`, and its parameters."""
    hints = typing.get_type_hints(maker)
    fields: dict[str, Any] = {"kind": (str, "")}
    for name, parameter in inspect.signature(maker).parameters.items():
        if name == "brokers" and parameter.default is parameter.empty:
            fields[name] = (_as_written(int), DEFAULT_BROKERS)
        elif name != "rng":
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[name] = (_as_written(hints[name]), default)
    return create_model("Section", __base__=Section, **fields)


def path_fields(maker: Callable[..., object]) -> list[str]:
    return [name for name, hint in typing.get_type_hints(maker).items() if _is_path(hint)]


def _as_written(hint: object) -> object:
    """The type that reads a parameter from the file's text."""
    if _is_path(hint):
        return Annotated[str, path_like("traces/events.csv")]
    if typing.get_origin(hint) is tuple:
        return Annotated[hint, BeforeValidator(_as_list)]
    if hint in (int, int | None):
        return Annotated[hint, BeforeValidator(_whole_number)]
    return hint


def _is_path(hint: object) -> bool:
    return any(
        hasattr(typing.get_origin(each) or each, "__fspath__")
        for each in (hint, *typing.get_args(hint))
    )
