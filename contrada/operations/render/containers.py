"""What Compose and Kubernetes share: the image's layout, and a cluster file that fits it."""

import re
from collections.abc import Collection
from importlib.metadata import version

from contrada.errors import InputError
from contrada.operations.render.plan import FILE_NAME, Plan
from contrada.protocol.address import DEFAULT_PORT

# The Dockerfile makes this user, and gives it the volume's directory.
USER_ID = 10001
VOLUME_DIRECTORY = "/var/lib/contrada"
CONFIG_DIRECTORY = "/etc/contrada/config"
CERTIFICATE_DIRECTORY = "/etc/contrada/certs"
HTTP_PORT = 8470
# HTTP is not among these, as every container serves it for its health check.
_GATEWAY_PORTS = {"mqtt": 1883, "stomp": 61613}


def choose_image(image: str | None) -> str:
    if image is None:
        return f"contrada:{version('contrada')}"
    if not re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9_.:/@-]*", image):
        raise InputError(f"--image {image!r} is not an image: write NAME:TAG, as in contrada:1.0")
    return image


def arguments(broker: str) -> list[str]:
    """Return the arguments for the image's entry point, `contrada`."""
    return ["broker", f"{CONFIG_DIRECTORY}/{FILE_NAME}", "--name", broker]


def may_be_exposed(plan: Plan) -> bool:
    """Whether the file, as it stands, lets a broker bind beyond loopback."""
    is_secured = plan.tree.get("tls") and plan.tree.get("users")
    waiver = plan.tree.get("insecure") or ""
    return bool(is_secured or (plan.cluster.insecure and "${" not in waiver))


def gateway_ports(plan: Plan, broker: str) -> dict[str, int]:
    return {key: port for key, port in _GATEWAY_PORTS.items() if plan.entry(broker).get(key)}


def move_into_containers(plan: Plan, local: Collection[str]) -> None:
    """Give every broker the image's paths and port. Those in `local` are dialled by service name.

    This may add `insecure: true`, so the caller must fence the brokers in, and say so.
    """
    if not may_be_exposed(plan):
        plan.tree["insecure"] = True
    if plan.certificates:
        plan.move_certificates(CERTIFICATE_DIRECTORY)
    for name, peer in plan.cluster.peers.items():
        plan.note(f"Peer {name} must be able to reach {peer.broker}: open its port to it.")
    for name, service in plan.labels.items():
        entry = plan.entry(name)
        entry["listen"] = f"0.0.0.0:{DEFAULT_PORT}"
        for key, port in gateway_ports(plan, name).items():
            entry[key] = f"0.0.0.0:{port}"
        if name in local:
            entry["address"] = f"{service}:{DEFAULT_PORT}"
        if plan.has_disk(name):
            entry["data_dir"] = f"{VOLUME_DIRECTORY}/{service}"
        if service != name:
            advice = (
                f" For clients to dial it so: contrada certs FILE --name {name} --host {service}"
            )
            plan.note(f"The service of {name} is {service}.{advice if plan.certificates else ''}")
