"""A systemd unit for each broker, with an account of its own, so that it reads only its own key."""

import os
import shlex
from pathlib import Path, PurePosixPath

from contrada.operations.render.names import shorten
from contrada.operations.render.plan import (
    FILE_NAME,
    HEADER,
    Deployment,
    Plan,
    Step,
    to_yaml,
    variables_in,
)
from contrada.topology.model import GATEWAYS

_UNIT_DIRECTORY = "/etc/systemd/system"
_LONGEST_ACCOUNT = 31
_HIDDEN_BY_SANDBOX = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")

# A drop-in, since older versions warn of these keys, and their `systemd-analyze verify` then fails.
_BACKOFF = f"""{HEADER}# Needs systemd 254. Without it, a broker is restarted every 2 s.
[Service]
RestartSteps=5
RestartMaxDelaySec=30s
"""

_UNIT = """\
[Unit]
Description=Contrada broker {broker}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=notify
User={account}
Environment=PATH=/opt/contrada/bin:/usr/local/bin:/usr/bin:/bin
{settings}ExecStart=/usr/bin/env contrada broker {directory}/{file} --name {argument}
ExecReload=/bin/sh -c 'kill -HUP $$MAINPID'
SyslogIdentifier={unit}
Restart=on-failure
RestartSec=2s
# A file is wrong, and would still be on the next try. Trouble that may pass exits with 1.
RestartPreventExitStatus=2
TimeoutStopSec={stop_seconds}s
LimitNOFILE=524288

UMask=0077
CapabilityBoundingSet={capabilities}
AmbientCapabilities={capabilities}
NoNewPrivileges=yes
LockPersonality=yes
PrivateDevices=yes
PrivateTmp=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHome=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
ProtectSystem=strict
RemoveIPC=yes
RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallErrorNumber=EPERM
SystemCallFilter=@system-service

[Install]
WantedBy=multi-user.target
"""


def render_systemd(plan: Plan, out: Path) -> Deployment:
    if plan.certificates:
        plan.move_certificates(f"{_directory(plan)}/certs")
    files = {"backoff.conf": _BACKOFF}
    install = ["sudo python3 -m venv /opt/contrada", 'sudo /opt/contrada/bin/pip install ".[http]"']
    share = [
        _install(_directory(plan), out / FILE_NAME),
        _install(f"{_UNIT_DIRECTORY}/contrada-.service.d", out / "backoff.conf"),
    ]
    steps = [
        Step("On each host, install Contrada from a clone", install),
        Step("On each host, install the files that all brokers share", share),
    ]
    if variables := variables_in(plan.tree):
        path = _environment_file(plan)
        purpose = f"On each host, set {', '.join(variables)} as NAME=VALUE lines"
        create = f"sudo sh -c 'umask 077 && touch {path}'"
        steps.append(Step(purpose, [create, f"sudoedit {path}"]))
    for broker in plan.labels:
        own_data_dir = _place_data_dir(plan, broker)
        files[f"{_unit_name(plan, broker)}.service"] = _unit(plan, broker, own_data_dir)
        steps.append(Step(f"On the host of {broker}", _commands(plan, broker, own_data_dir, out)))
    return Deployment(files | {FILE_NAME: to_yaml(plan.tree)}, steps)


def _directory(plan: Plan) -> str:
    return f"/etc/contrada/{plan.name}"


def _environment_file(plan: Plan) -> str:
    return f"{_directory(plan)}/environment"


def _state_directory(plan: Plan, broker: str) -> str:
    """Within /var/lib."""
    return f"contrada/{plan.name}/{plan.labels[broker]}"


def _unit_name(plan: Plan, broker: str) -> str:
    return f"contrada-{plan.name}-{plan.labels[broker]}"


def _account(plan: Plan, broker: str) -> str:
    # Not DynamicUser: the broker's key is given to its account before it starts.
    return shorten(_unit_name(plan, broker), _LONGEST_ACCOUNT)


def _place_data_dir(plan: Plan, broker: str) -> str | None:
    """Move it to the unit's state directory, or return the path that the operator chose."""
    entry = plan.entry(broker)
    if not plan.has_disk(broker):
        return None
    state = f"/var/lib/{_state_directory(plan, broker)}"
    if not (written := entry.get("data_dir")):
        entry["data_dir"] = state
        return None
    if variables_in(written):
        plan.note(
            f"{broker} may write only in {state}. Point {written} there, or add its path to "
            "ReadWritePaths with `systemctl edit`."
        )
        return None
    path = PurePosixPath(os.path.normpath(written))
    if path.is_absolute() and not any(map(path.is_relative_to, _HIDDEN_BY_SANDBOX)):
        return str(path)
    entry["data_dir"] = state
    plan.note(f"{broker} keeps its log in {state}, not in {written}.")
    return None


def _quote(word: str) -> str:
    """For a setting in which systemd expands specifiers, but no variables."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'


def _needs_low_port(plan: Plan, broker: str) -> bool:
    entry = plan.entry(broker)
    bound = (
        entry.get("listen") or entry["address"],
        *(entry.get(key) or "" for key in GATEWAYS),
    )
    ports = (address.strip().rstrip("/").rpartition(":")[2] for address in bound)
    return any(port.isdecimal() and 0 < int(port) < 1024 for port in ports)


def _unit(plan: Plan, broker: str, own_data_dir: str | None) -> str:
    settings = []
    if plan.variables(broker):
        settings.append(f"EnvironmentFile={_environment_file(plan)}")
    if own_data_dir:
        settings.append(f"ReadWritePaths={_quote(own_data_dir)}")
    elif plan.has_disk(broker):
        settings += [f"StateDirectory={_state_directory(plan, broker)}", "StateDirectoryMode=0700"]
    return HEADER + _UNIT.format(
        broker=broker,
        argument=_quote(broker),
        unit=_unit_name(plan, broker),
        account=_account(plan, broker),
        directory=_directory(plan),
        file=FILE_NAME,
        settings="".join(f"{line}\n" for line in settings),
        stop_seconds=plan.stop_seconds(broker),
        capabilities="CAP_NET_BIND_SERVICE" if _needs_low_port(plan, broker) else "",
    )


def _install(directory: str, *files: Path, access: str = "-m 644") -> str:
    return f"sudo install -D {access} -t {shlex.join([directory, *map(str, files)])}"


def _commands(plan: Plan, broker: str, own_data_dir: str | None, out: Path) -> list[str]:
    account, unit = _account(plan, broker), _unit_name(plan, broker)
    commands = [f"sudo useradd --system --user-group --shell /usr/sbin/nologin {account}"]
    if source := plan.certificates:
        directory = plan.tree["tls"]["dir"]
        commands.append(_install(directory, source.authority, source.certificate(broker)))
        commands += [
            "sudo install -m 644 " + shlex.join([str(path), f"{directory}/{file}"])
            for file, path in plan.peer_authorities(broker).items()
        ]
        commands.append(_install(directory, source.key(broker), access=f"-m 400 -o {account}"))
    if own_data_dir:
        commands.append(f"sudo install -d -m 700 -o {account} {shlex.quote(own_data_dir)}")
    commands.append(_install(_UNIT_DIRECTORY, out / f"{unit}.service"))
    return [*commands, f"sudo systemctl enable --now {unit}"]
