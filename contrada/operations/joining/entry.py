"""From the options of a broker with no file to the cluster that it starts in.

Only its first start needs the cluster. After that its folder has the roster, so it can start alone.
"""

import contextlib
import socket
from dataclasses import replace
from pathlib import Path

import trio

from contrada.client.api.connect_options import token as read_token
from contrada.errors import ConnectError, Error, InputError, StartupError
from contrada.operations.joining import discovery
from contrada.operations.joining.asking import ask_to_join
from contrada.operations.service.start import Options, Start
from contrada.protocol.address import DEFAULT_PORT, Address
from contrada.protocol.frames import Member, Roster
from contrada.protocol.hosts import can_be_dialled, is_loopback
from contrada.router.server.accepting import listen
from contrada.router.server.roster_file import ROSTER_FILE, read_roster
from contrada.topology.cluster_data import chosen_folder, default_folder
from contrada.topology.credentials import load_credentials
from contrada.topology.model import Broker, Certificates, Cluster
from contrada.topology.roster import exposure, news_in, with_news, with_roster
from contrada.topology.shared_settings import decode_settings, encode_settings

_PRIVATE = Address("127.0.0.1", 0)
_RENEWAL_SECONDS = 2.0


async def enter(options: Options, stack: contextlib.ExitStack) -> Start:
    """`stack` is given what must stay open while the broker runs."""
    name, seeds = options.name, options.join
    assert name
    tls = Certificates(options.certs) if options.certs else None
    folder = default_folder(None, "contrada") / name
    own = Broker(
        name,
        transit=options.transit,
        data_dir=folder if options.data_dir is None else chosen_folder(Path(), options.data_dir),
        http=options.http,
        mqtt=options.mqtt,
        stomp=options.stomp,
        has_joined=True,
    )
    browser = stack.enter_context(discovery.browsing()) if options.discover else None
    roster, token = read_roster(own.data_dir), read_token(options.token)
    if not roster.settings and browser:
        found = await trio.to_thread.run_sync(browser.search, options.cluster)
        seeds = [*seeds, *(each.address for each in found)]
    if token:
        _check_secrecy(options)
    if roster.settings:
        roster = await _renewed(options, own, roster, tls, token)
    else:
        roster = await _first_roster(options, seeds, tls, token)
    cluster = with_roster(Cluster("", {name: own}, tls=tls), name, roster)
    wanted = [options.listen] if options.listen else _usual_addresses(options, cluster, seeds)
    if reason := exposure(cluster, [*wanted, *own.gateways.values()]):
        raise InputError(reason)
    bound, listeners = await _bind(name, wanted)
    for listener in listeners:
        stack.callback(listener.socket.close)
    is_public = own.transit and can_be_dialled(bound)
    own = replace(own, listen=bound, address=options.address or (bound if is_public else None))
    cluster = with_roster(Cluster("", {name: own}, tls=tls), name, roster)
    found_later = browser.found if browser else list
    return Start(cluster, name, listeners, options.join or seeds, token, found_later)


def _check_secrecy(options: Options) -> None:
    may_leave_host = options.discover or not all(is_loopback(each.host) for each in options.join)
    if may_leave_host and not (options.certs or options.insecure):
        raise InputError(
            "the token would cross the network unencrypted, so it was not sent: give this broker's "
            "certificate with --certs, or --insecure if you trust the network"
        )


async def _renewed(
    options: Options, own: Broker, stored: Roster, tls: Certificates | None, token: str
) -> Roster:
    """The roster in its folder, and a seed's if one answers. Some settings need a restart."""
    known, fresh = decode_settings(stored.settings), Roster()
    if known.tls and not tls:
        raise InputError(
            f"cluster {known.name} uses TLS: give --certs, or if it has stopped doing so, delete "
            f"{ROSTER_FILE} in {own.data_dir}"
        )
    if known.given_token and not known.insecure:
        _check_secrecy(options)
    if options.join:
        with trio.move_on_after(_RENEWAL_SECONDS):
            for each in dict.fromkeys([token or known.given_token, known.given_token]):
                with contextlib.suppress(ConnectError):
                    fresh = await _first_roster(options, options.join, tls, each)
                    break
    elif options.insecure and not stored.loaded_at:
        # No file has had a say in this cluster.
        stored = replace(stored, settings=encode_settings(replace(known, insecure=True)))
    wanted = decode_settings(fresh.settings).name if fresh.settings else options.cluster
    if wanted not in (None, known.name):
        raise InputError(
            f"{own.data_dir} is of cluster {known.name}, not of {wanted}: pick another data_dir"
        )
    return with_news(stored, news_in(fresh, stored))


async def _first_roster(
    options: Options, seeds: list[Address], tls: Certificates | None, token: str
) -> Roster:
    assert options.name
    if not seeds:
        return _founded(options, tls)
    context = load_credentials(tls, options.name).dialling if tls else None
    member, failures = Member(options.name, 0, 0, "", False, []), []
    for address in seeds:
        try:
            answer = await ask_to_join(
                address, member, epoch=0, cluster=options.cluster, tls=context, token=token
            )
        except Error as error:
            failures.append(str(error))
        else:
            return answer[1]
    raise ConnectError(f"{options.name} cannot join: {'; '.join(failures[:3])}")


def _founded(options: Options, tls: Certificates | None) -> Roster:
    """A new cluster. It has no users, so beyond loopback that must be what was asked for."""
    if options.discover and not options.insecure:
        fix = "or let this one begin a cluster that is open to all there, with --insecure"
        raise ConnectError(f"{discovery.nobody_answers(options.cluster)}, {fix}")
    cluster = Cluster(options.cluster or "contrada", {}, tls=tls, insecure=options.insecure)
    return Roster(settings=encode_settings(cluster))


def _usual_addresses(options: Options, cluster: Cluster, seeds: list[Address]) -> list[Address]:
    """Where it was last time, or else where the seed would find it."""
    assert options.name
    if not options.transit:
        return [_PRIVATE]
    member, wanted = cluster.member(options.name), []
    if member and member.address and not options.address:
        wanted.append(Address.parse(member.address))
    hosts = [*filter(None, map(_host_toward, seeds)), *(each.host for each in wanted)]
    host = hosts[0] if hosts else discovery.own_host() if options.discover else _PRIVATE.host
    if options.address:
        return [Address(host, options.address.port)]
    # On loopback, the usual port belongs to the broker that clients expect there.
    ports = [0] if is_loopback(host) else [DEFAULT_PORT, 0]
    return [*wanted, *(Address(host, port) for port in ports), _PRIVATE]


def _host_toward(seed: Address) -> str | None:
    """Our address on the way there. Connecting a datagram socket sends nothing."""
    with contextlib.suppress(OSError):
        family, kind, _, _, where = socket.getaddrinfo(*seed, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(where)
            return str(probe.getsockname()[0])
    return None


async def _bind(name: str, wanted: list[Address]) -> tuple[Address, list[trio.SocketListener]]:
    """The first that can be bound."""
    for address in wanted:
        try:
            listeners = await listen(name, address)
        except StartupError:
            if address is wanted[-1]:
                raise
        else:
            break
    return address._replace(port=listeners[0].socket.getsockname()[1]), listeners
