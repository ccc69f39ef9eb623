"""A frame's fields by name, as JSON can hold them."""

import dataclasses

from contrada.protocol.batch import Batch


def meaning(value):
    if isinstance(value, Batch):
        return meaning(value.contents)
    if dataclasses.is_dataclass(value):
        return {f.name: meaning(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return meaning(value._asdict())
    if isinstance(value, dict):
        return {name: meaning(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(meaning, value))
    return f"bytes {value.hex()}" if isinstance(value, bytes) else value


def cut_down(found, known):
    """What was found, without the fields that have been added since `known` was recorded."""
    if isinstance(found, dict) and isinstance(known, dict):
        return {name: cut_down(found[name], known[name]) for name in found if name in known}
    if isinstance(found, list) and isinstance(known, list) and len(found) == len(known):
        return list(map(cut_down, found, known))
    return found
