"""A Compose file: a service per broker, on one host or on the hosts that the file names."""

import ipaddress
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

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
from contrada.protocol.address import DEFAULT_PORT, Address
from contrada.protocol.hosts import is_loopback, is_wildcard
from contrada.topology.model import Certificates


def render_compose(plan: Plan, out: Path, image: str) -> Deployment:
    may_be_exposed = containers.may_be_exposed(plan)
    local = {name for name in plan.labels if _is_local(plan.entry(name), may_be_exposed)}
    local |= _bypass_local_tunnels(plan)
    # Before the addresses are rewritten: the host publishes what the broker would have bound.
    ports = {name: _publish(plan, name, may_be_exposed) for name in plan.labels}
    containers.move_into_containers(plan, local)
    for name in plan.labels:
        # The health check needs one, but only from within the container.
        host = "0.0.0.0" if plan.entry(name).get("http") else "127.0.0.1"
        plan.entry(name)["http"] = f"{host}:{HTTP_PORT}"
    if not may_be_exposed:
        plan.note(
            "A container must listen beyond its own loopback, so the derived file says "
            "insecure: true. Ports are published on this host's loopback only, but whatever can "
            "reach the Compose network is let in too. Add tls and users before you go further."
        )
    services = {
        service: _service(plan, name, image, ports[name]) for name, service in plan.labels.items()
    }
    volumes = {
        f"{service}-data": {"name": f"contrada_{plan.name}_{service}"}
        for name, service in plan.labels.items()
        if plan.has_disk(name)
    }
    document = {"services": services} | ({"volumes": volumes} if volumes else {})
    files = {"compose.yaml": to_yaml(document), f"config/{FILE_NAME}": to_yaml(plan.tree)}
    is_spread = _share_a_port(ports.values()) or any(
        plan.entry(name).get("address") for name in plan.labels.keys() - local
    )
    return Deployment(files, _steps(plan, out, image, is_spread))


def _share_a_port(mappings: Iterable[list[str]]) -> bool:
    published = [mapping.rpartition(":")[0] for each in mappings for mapping in each]
    fixed = [outer for outer in published if outer and not outer.endswith(":")]
    return len(set(fixed)) < len(fixed)


def _split(address: str) -> tuple[str, str | None]:
    """Its host and port as written. The port is None if it may be hidden in a variable."""
    if not variables_in(address):
        host, port = Address.parse(address)
        return host, str(port)
    found = re.fullmatch(r"(?:contrada://)?\[?(.+?)\]?:([0-9]+|\$\{\w+\})/?", address.strip())
    return (found[1], found[2]) if found else (address, None)


def _is_local(entry: dict[str, Any], may_be_exposed: bool) -> bool:
    if not entry.get("address"):
        return False
    # Whatever a variable holds, a broker that binds it without security is on loopback.
    return is_loopback(_split(entry["address"])[0]) or not (may_be_exposed or entry.get("listen"))


def _bypass_local_tunnels(plan: Plan) -> set[str]:
    """Returns the brokers that need an address as a result."""
    listeners = set()
    for dialler, listener, keys in plan.links():
        if keys.get("via") and is_loopback(_split(keys["via"])[0]):
            tunnel = keys.pop("via")
            plan.note(f"{dialler} dials {listener} directly: a container cannot reach {tunnel}.")
            listeners.add(listener)
    return {name for name in listeners if not plan.entry(name).get("address")}


def _publish(plan: Plan, name: str, may_be_exposed: bool) -> list[str]:
    entry = plan.entry(name)
    bound = {DEFAULT_PORT: entry.get("listen") or entry["address"], HTTP_PORT: entry.get("http")}
    bound |= {port: entry[key] for key, port in containers.gateway_ports(plan, name).items()}
    ports = []
    for inner, address in bound.items():
        if not address:
            continue
        host, port = _split(address)
        if port is None:
            plan.note(f"{name}'s {address} is not published, as it shows no port. Add :PORT.")
            continue
        interface = _interface(host) if may_be_exposed else "127.0.0.1:"
        if not (interface or is_wildcard(host)):
            plan.note(
                f"{name}'s port {port} is published on every interface, as Docker cannot bind "
                f"{host}. To narrow that, give an IP address in its place, or under listen."
            )
        outer = "" if port == "0" else port
        ports.append(f"{interface}{outer}:{inner}".removeprefix(":"))
    return ports


def _interface(host: str) -> str:
    """The start of a port mapping. Nothing stands for every interface."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return "127.0.0.1:" if is_loopback(host) else ""
    if address.is_unspecified:
        return ""
    return f"[{address}]:" if address.version == 6 else f"{address}:"


def _service(plan: Plan, name: str, image: str, ports: list[str]) -> dict[str, Any]:
    service = plan.labels[name]
    # Directories, since a file that is mounted by itself stays the old one when it is replaced.
    volumes = [f"./config:{containers.CONFIG_DIRECTORY}:ro"]
    if plan.certificates:
        volumes.append(f"./keys/{service}:{containers.CERTIFICATE_DIRECTORY}:ro")
    if plan.has_disk(name):
        volumes.append(f"{service}-data:{containers.VOLUME_DIRECTORY}")
    settings = {
        "image": image,
        "command": containers.arguments(name),
        "environment": plan.variables(name),
        "ports": ports,
        "volumes": volumes,
        "healthcheck": {
            "test": ["CMD", "python", "-I", "-c", _health_check(plan)],
            "interval": "10s",
            "timeout": "5s",
            "retries": 3,
            "start_period": "60s",
        },
        "restart": "unless-stopped",
        "stop_grace_period": f"{plan.stop_seconds(name)}s",
        "user": f"{USER_ID}:{USER_ID}",
        "read_only": True,
        "tmpfs": ["/tmp"],
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges:true"],
    }
    return {key: value for key, value in settings.items() if value}


def _health_check(plan: Plan) -> str:
    """The image has no curl, and urllib would send this to any proxy that Docker configures."""
    modules, connection = "http.client, sys", f'HTTPConnection("127.0.0.1", {HTTP_PORT})'
    if plan.certificates:
        modules = "http.client, ssl, sys"
        authority = Certificates(Path(containers.CERTIFICATE_DIRECTORY)).authority
        context = f'ssl.create_default_context(cafile="{authority}")'
        connection = f'HTTPSConnection("localhost", {HTTP_PORT}, context={context})'
    return (
        f"import {modules}\n"
        f"broker = http.client.{connection}\n"
        'broker.request("GET", "/readyz")\n'
        "sys.exit(broker.getresponse().status != 200)\n"
    )


def _steps(plan: Plan, out: Path, image: str, is_spread: bool) -> list[Step]:
    steps = [Step("Build the image, in a clone of Contrada", [f"docker build -t {image} ."])]
    if source := plan.certificates:
        commands = [
            f"sudo install -D -m 400 -o {USER_ID} -t "
            + shlex.join(
                str(path)
                for path in (
                    out / "keys" / service,
                    source.authority,
                    source.certificate(name),
                    source.key(name),
                )
            )
            for name, service in plan.labels.items()
        ]
        commands += [
            f"sudo install -m 400 -o {USER_ID} "
            + shlex.join([str(path), str(out / "keys" / service / file)])
            for name, service in plan.labels.items()
            for file, path in plan.peer_authorities(name).items()
        ]
        steps.append(Step("Give each broker its own key, from `contrada certs`", commands))
    if variables := variables_in(plan.tree):
        purpose = f"Export these, or put them in {out / '.env'} with mode 600"
        steps.append(Step(purpose, [f"{variable}=..." for variable in variables]))
    start = f"docker compose -f {shlex.quote(str(out / 'compose.yaml'))} up -d"
    if not is_spread:
        return [*steps, Step("Start the cluster", [start])]
    purpose = "Start each broker on its own host, which needs the image and only that broker's key"
    return [*steps, Step(purpose, [f"{start} {service}" for service in plan.labels.values()])]
