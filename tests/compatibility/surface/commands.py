"""The commands, with their arguments and flags."""

import click

from contrada.cli.main import _contrada


def describe():
    return dict(_command(*each) for each in _below("contrada", _contrada))


def _below(name, command):
    yield name, command
    for word, each in sorted(getattr(command, "commands", {}).items()):
        yield from _below(f"{name} {word}", each)


def _command(name, command):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    options = [
        each for each in command.params if isinstance(each, click.Option) and not each.hidden
    ]
    lines = {f"{n}. argument": _traits(each) for n, each in enumerate(arguments, 1)}
    flags = {flag: _traits(each) for each in options for flag in each.opts + each.secondary_opts}
    required = [
        *(each.human_readable_name for each in arguments if each.required),
        *(max(each.opts, key=len) for each in options if each.required),
    ]
    return " ".join([name, *required]), lines | dict(sorted(flags.items()))


def _traits(parameter):
    facts = parameter.to_info_dict()
    if facts.get("is_flag"):
        return {}
    kind = facts["type"]
    traits = [f"takes {choice}" for choice in kind.get("choices", ())] or ["takes a value"]
    traits += [f"{end} {kind[end]}" for end in ("min", "max") if kind.get(end) is not None]
    if facts["multiple"] or facts["nargs"] == -1:
        traits.append("repeats")
    if facts["default"] not in (None, ()):
        traits.append(f"default {facts['default']}")
    return {trait: {} for trait in traits}
