"""The keys of the cluster file, with their defaults."""

from dataclasses import asdict

from contrada.protocol.limits import DISK_RETENTION, MEMORY_RETENTION, Limits
from contrada.topology import cluster_schema as schema
from contrada.topology.strategy import STRATEGIES

SECTIONS = {
    "the top": schema.ClusterSection,
    "brokers.NAME": schema.BrokerSection,
    "links[]": schema.LinkSection,
    "limits": schema.LimitsSection,
    "retention": schema.RetentionSection,
    "tls": schema.TlsSection,
    "users.NAME": schema.UserSection,
    "users.NAME.quota": schema.QuotaSection,
    "queues.NAME": schema.QueueSection,
    "webhooks.NAME": schema.WebhookSection,
    "peers.NAME": schema.PeerSection,
}


def keys_of(model):
    return {field.alias or name: field for name, field in model.model_fields.items()}


def describe_section(title, model, inherited=None):
    """The keys that must be given are in the heading, so that adding one counts as a break."""
    needed = [key for key, field in keys_of(model).items() if field.is_required()]
    keys = {}
    for key, field in keys_of(model).items():
        default = (inherited or {}).get(key, None if field.is_required() else field.default)
        has_default = default not in (None, "", (), frozenset())
        keys[key] = {f"default {getattr(default, 'name', default)}": {}} if has_default else {}
    return {f"{title}, which needs {', '.join(needed)}" if needed else title: keys}


def describe():
    in_memory = asdict(MEMORY_RETENTION)
    retention = {
        key: f"{value}, or in memory {in_memory[key]}"
        for key, value in asdict(DISK_RETENTION).items()
    }
    inherited = {"limits": asdict(Limits()), "retention": retention}
    tree = {}
    for title, model in SECTIONS.items():
        tree |= describe_section(title, model, inherited.get(title))
    return tree | {"values of strategy": {name: {} for name in STRATEGIES}}
