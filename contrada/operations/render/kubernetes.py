"""Kubernetes manifests: a StatefulSet of one pod, and a Service, for each broker."""

import math
import shlex
from pathlib import Path
from typing import Any

from contrada.errors import InputError
from contrada.operations.render import containers
from contrada.operations.render.containers import HTTP_PORT, USER_ID
from contrada.operations.render.plan import (
    FILE_NAME,
    Deployment,
    Plan,
    Step,
    to_yaml,
    variables_in,
)
from contrada.protocol.address import DEFAULT_PORT
from contrada.protocol.limits import MIB
from contrada.protocol.priorities import PRIORITIES
from contrada.topology.model import Certificates

_Manifest = dict[str, Any]

_MANIFESTS = "contrada.yaml"
_CLIENT_LABEL = "contrada-client"
_PORTS = {"contrada": DEFAULT_PORT, "http": HTTP_PORT}


def render_kubernetes(plan: Plan, out: Path, image: str) -> Deployment:
    may_be_exposed = containers.may_be_exposed(plan)
    for dialler, listener, keys in plan.links():
        if via := keys.pop("via", None):
            plan.note(f"{dialler} dials the Service of {listener}, not {via}.")
    if not all(plan.entry(name).get("http") for name in plan.labels):
        plan.note(f"Every broker serves HTTP on port {HTTP_PORT}, which the probes need.")
    containers.move_into_containers(plan, plan.labels)
    for name in plan.labels:
        plan.entry(name)["http"] = f"0.0.0.0:{HTTP_PORT}"
    manifests = [_config_map(plan)]
    if not may_be_exposed:
        manifests.append(_network_policy(plan))
        plan.note(
            "A pod must listen beyond its own loopback, so the derived file says insecure: true. "
            "Nothing is exposed outside Kubernetes, and a NetworkPolicy admits only the brokers "
            f"and pods labelled {_CLIENT_LABEL}={plan.name}. If your network plugin ignores "
            "policies, every pod is let in. Add tls and users before you go further."
        )
    for name in plan.labels:
        manifests += [_service(plan, name), _stateful_set(plan, name, image)]
    return Deployment({_MANIFESTS: to_yaml(*manifests)}, _steps(plan, out, image))


def _labels(plan: Plan, broker: str | None = None) -> dict[str, str]:
    labels = {"app.kubernetes.io/name": "contrada", "app.kubernetes.io/instance": plan.name}
    return labels | ({"app.kubernetes.io/component": plan.labels[broker]} if broker else {})


def _shared_name(plan: Plan) -> str:
    """Of the ConfigMap, the NetworkPolicy and the Secret that holds the variables."""
    return f"contrada-{plan.name}"


def _key_secret(plan: Plan, broker: str) -> str:
    return f"{_shared_name(plan)}-{plan.labels[broker]}-tls"


def _key_files(certificates: Certificates, broker: str) -> dict[str, Path]:
    """By the keys that cert-manager uses too."""
    return {
        "ca.crt": certificates.authority,
        "tls.crt": certificates.certificate(broker),
        "tls.key": certificates.key(broker),
    }


def _head(version: str, kind: str, plan: Plan, broker: str | None = None) -> _Manifest:
    name = plan.labels[broker] if broker else _shared_name(plan)
    metadata = {"name": name, "labels": _labels(plan, broker)}
    return {"apiVersion": version, "kind": kind, "metadata": metadata}


def _config_map(plan: Plan) -> _Manifest:
    text = to_yaml(plan.tree)
    if (size := len(text.encode())) > MIB:
        raise InputError(
            f"the derived cluster file has {size:,} bytes, and a ConfigMap holds 1 MiB: "
            "shorten the file, or deploy with systemd or Compose"
        )
    return _head("v1", "ConfigMap", plan) | {"data": {FILE_NAME: text}}


def _network_policy(plan: Plan) -> _Manifest:
    brokers = {"podSelector": {"matchLabels": _labels(plan)}}
    clients = {"podSelector": {"matchLabels": {_CLIENT_LABEL: plan.name}}}
    spec = brokers | {"policyTypes": ["Ingress"], "ingress": [{"from": [brokers, clients]}]}
    return _head("networking.k8s.io/v1", "NetworkPolicy", plan) | {"spec": spec}


def _ports(plan: Plan, broker: str) -> dict[str, int]:
    return _PORTS | containers.gateway_ports(plan, broker)


def _service(plan: Plan, broker: str) -> _Manifest:
    spec = {
        "clusterIP": "None",
        # A broker may need its neighbours to dial it before it can become ready.
        "publishNotReadyAddresses": True,
        "selector": _labels(plan, broker),
        "ports": [{"name": name, "port": port} for name, port in _ports(plan, broker).items()],
    }
    return _head("v1", "Service", plan, broker) | {"spec": spec}


def _stateful_set(plan: Plan, broker: str, image: str) -> _Manifest:
    spec = {
        "serviceName": plan.labels[broker],
        "replicas": 1,
        # Under the default, a pod that never became ready is not replaced by a corrected one.
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": _labels(plan, broker)},
        "template": {
            "metadata": {"labels": _labels(plan, broker)},
            "spec": _pod(plan, broker, image),
        },
    }
    if plan.has_disk(broker):
        logs = [broker, *_mirrored_by(plan, broker)]
        size = sum(plan.sizing(each, "retention", "max_size").retention.max_size for each in logs)
        # Each priority may fill a log. As much again is for SQLite's indexes and free pages.
        storage = f"{math.ceil(2 * len(PRIORITIES) * size / (1024 * MIB))}Gi"
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage}}}
        spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
    return _head("apps/v1", "StatefulSet", plan, broker) | {"spec": spec}


def _mirrored_by(plan: Plan, broker: str) -> list[str]:
    brokers = plan.cluster.brokers.values()
    return [each.name for each in brokers if any(m.broker == broker for m in each.mirrors)]


def _affinity(plan: Plan, broker: str) -> _Manifest:
    """Keep a log's copies on different nodes. A cluster with too few nodes must still start."""
    mirrors = [each.broker for each in plan.cluster.brokers[broker].mirrors]
    terms = [
        {
            "weight": 100,
            "podAffinityTerm": {
                "labelSelector": {"matchLabels": _labels(plan, other)},
                "topologyKey": "kubernetes.io/hostname",
            },
        }
        for other in dict.fromkeys([*mirrors, *_mirrored_by(plan, broker)])
    ]
    apart = {"preferredDuringSchedulingIgnoredDuringExecution": terms}
    return {"affinity": {"podAntiAffinity": apart}} if terms else {}


def _pod(plan: Plan, broker: str, image: str) -> _Manifest:
    volumes: list[_Manifest] = [
        {"name": "config", "configMap": {"name": _shared_name(plan)}},
        {"name": "tmp", "emptyDir": {}},
    ]
    if plan.certificates:
        files = _key_files(plan.certificates, broker)
        secret = {
            "secretName": _key_secret(plan, broker),
            "defaultMode": 0o440,
            "items": [{"key": key, "path": path.name} for key, path in files.items()]
            + [{"key": file, "path": file} for file in plan.peer_authorities(broker)],
        }
        volumes.append({"name": "certs", "secret": secret})
    return {
        "terminationGracePeriodSeconds": plan.stop_seconds(broker),
        "automountServiceAccountToken": False,
        # They would set HUB_PORT and the like, which the file may use as its own variables.
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER_ID,
            "runAsGroup": USER_ID,
            "fsGroup": USER_ID,
            # The default changes every file at every start.
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        **_affinity(plan, broker),
        "containers": [_container(plan, broker, image)],
        "volumes": volumes,
    }


def _container(plan: Plan, broker: str, image: str) -> _Manifest:
    def probe(path: str, period_seconds: int, failures: int) -> _Manifest:
        scheme = "HTTPS" if plan.certificates else "HTTP"
        return {
            "httpGet": {"path": path, "port": "http", "scheme": scheme},
            "periodSeconds": period_seconds,
            "timeoutSeconds": 5,
            "failureThreshold": failures,
        }

    # Whole volumes, as Kubernetes never updates a file that is mounted by subPath.
    mounts: list[_Manifest] = [
        {"name": "config", "mountPath": containers.CONFIG_DIRECTORY, "readOnly": True},
        {"name": "tmp", "mountPath": "/tmp"},
    ]
    if plan.certificates:
        mounts.append(
            {"name": "certs", "mountPath": containers.CERTIFICATE_DIRECTORY, "readOnly": True}
        )
    if plan.has_disk(broker):
        mounts.append({"name": "data", "mountPath": containers.VOLUME_DIRECTORY})
    container = {
        "name": "broker",
        "image": image,
        "args": [*containers.arguments(broker), "--log-format", "json"],
        "env": [
            {"name": key, "valueFrom": {"secretKeyRef": {"name": _shared_name(plan), "key": key}}}
            for key in plan.variables(broker)
        ],
        "ports": [
            {"name": name, "containerPort": port} for name, port in _ports(plan, broker).items()
        ],
        "startupProbe": probe("/healthz", 2, 150),
        "readinessProbe": probe("/readyz", 5, 3),
        "livenessProbe": probe("/healthz", 10, 6),
        "resources": {"requests": {"cpu": "100m", "memory": "512Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": mounts,
    }
    return {key: value for key, value in container.items() if value}


def _steps(plan: Plan, out: Path, image: str) -> list[Step]:
    kubectl = f"kubectl -n {_shared_name(plan)}"
    steps = [
        Step(
            "Build the image, in a clone of Contrada, and push it to where the nodes can pull it",
            [f"docker build -t {image} ."],
        ),
        Step("Give the cluster a namespace", [f"kubectl create namespace {_shared_name(plan)}"]),
    ]
    if plan.certificates:
        commands = [
            f"{kubectl} create secret generic {_key_secret(plan, name)} "
            + shlex.join(
                f"--from-file={key}={path}"
                for key, path in (
                    _key_files(plan.certificates, name) | plan.peer_authorities(name)
                ).items()
            )
            for name in plan.labels
        ]
        steps.append(Step("Give each broker its own key, from `contrada certs`", commands))
    if variables := variables_in(plan.tree):
        create = f"{kubectl} create secret generic {_shared_name(plan)} --from-env-file=FILE"
        steps.append(Step(f"Set {', '.join(variables)} in a FILE of NAME=VALUE lines", [create]))
    first = next(iter(plan.labels.values()))
    return [
        *steps,
        Step("Start the cluster", [f"{kubectl} apply -f {shlex.quote(str(out / _MANIFESTS))}"]),
        Step("Reach it from here", [f"{kubectl} port-forward service/{first} {DEFAULT_PORT}"]),
    ]
