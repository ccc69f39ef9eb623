"""OpenTelemetry spans for events, by its conventions for messaging."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from contrada.client.core.typed import event_of
from contrada.errors import InputError
from contrada.protocol.traces import valid_trace

UNTRACED = contextlib.nullcontext()

_ATTRIBUTES = {"messaging.system": "contrada"}
_ID = "messaging.message.id"


@cache
def opentelemetry() -> tuple[Any, Any]:
    """Its `trace` module, and the propagator for W3C trace context."""
    try:
        from opentelemetry import trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
    except ImportError:
        raise InputError("tracing needs the extra: pip install 'contrada[tracing]'") from None
    return trace, TraceContextTextMapPropagator()


class Sending(NamedTuple):
    span: Any
    trace: Mapping[str, str] | None
    """What the event is to carry."""

    def of(self, id: str) -> str:
        self.span.set_attribute(_ID, id)
        return id


@contextlib.contextmanager
def sending(parent: Mapping[str, str] | None) -> Iterator[Sending]:
    """A producer's span. By default it is in the current trace."""
    with _span("send", "PRODUCER", parent) as span:
        opentelemetry()[1].inject(trace := dict[str, str]())
        yield Sending(span, trace or parent)


@contextlib.contextmanager
def processing(event: object) -> Iterator[None]:
    """A consumer's span around the block, in the trace of an event or of an instance's event."""
    found = event_of(event)
    with _span("process", "CONSUMER", found.trace) as span:
        span.set_attribute(_ID, found.id)
        yield


def _span(operation: str, kind: str, parent: Mapping[str, str] | None) -> Any:
    trace, propagator = opentelemetry()
    return trace.get_tracer("contrada").start_as_current_span(
        operation,
        # With no valid parent, as in most requests' headers, it is in the current trace.
        propagator.extract(valid)
        if isinstance(parent, Mapping) and (valid := valid_trace(parent))
        else None,
        trace.SpanKind[kind],
        _ATTRIBUTES
        | dict.fromkeys(("messaging.operation.name", "messaging.operation.type"), operation),
    )
