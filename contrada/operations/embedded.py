"""A real broker inside an application, in a thread of its own."""

import contextlib
import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Self

import anyio.to_thread

from contrada.client.api import arguments
from contrada.client.api.connect_options import addresses
from contrada.errors import InputError
from contrada.protocol.address import Address
from contrada.protocol.hosts import own_way_to
from contrada.protocol.reasons import first_error

if TYPE_CHECKING:
    from contrada.operations.service.start import Options

_Path = str | os.PathLike[str]


class EmbeddedBroker:
    """What `embedded` returns. Use it with `with` or `async with`. Leaving drains the broker."""

    name: str
    url: str
    """Where this process connects to it."""

    def __init__(self, options: "Options") -> None:
        self._options = options
        self._started: Future[None] = Future()
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="contrada broker", daemon=True)

    def __enter__(self) -> Self:
        if self._thread.ident:
            raise InputError("this broker has been run: call contrada.embedded() again")
        self._thread.start()
        self._started.result()
        return self

    def __exit__(self, *exception: object) -> None:
        import trio

        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._until_stop.cancel)
        self._thread.join()
        if self._failure:
            raise self._failure

    async def __aenter__(self) -> Self:
        return await anyio.to_thread.run_sync(self.__enter__)

    async def __aexit__(self, *exception: object) -> None:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self.__exit__)

    def _run(self) -> None:
        import trio

        from contrada.operations.service.logs import logger

        try:
            trio.run(self._serve)
        except Exception as error:
            if self._started.done():
                self._failure = first_error(error)
                logger.error("broker %s has failed: %s", self.name, self._failure)
            else:
                self._started.set_exception(first_error(error))

    async def _serve(self) -> None:
        import trio

        from contrada.operations.service.choice import start_from_file
        from contrada.operations.service.host import hosting

        self._token, self._until_stop = trio.lowlevel.current_trio_token(), trio.CancelScope()
        async with hosting(self._options, start_from_file(self._options)) as host:
            address = host.server.address
            address = address._replace(host=own_way_to(address.host))
            self.name, self.url = host.server.name, address.url
            self._started.set_result(None)
            with self._until_stop:
                await host.server.is_retired.wait()
            await host.drain()


def embedded(
    file: _Path | None = None,
    *,
    name: str | None = None,
    join: str | Iterable[str] = (),
    discover: bool = False,
    cluster: str | None = None,
    data_dir: _Path | None = None,
    listen: str | None = None,
    address: str | None = None,
    certs: _Path | None = None,
    token: str | None = None,
    transit: bool | None = None,
    insecure: bool = False,
) -> EmbeddedBroker:
    """Run a broker in this process. The arguments are the options of `contrada broker`.

    Unless `transit` says otherwise, it carries others' events only if it is meant to be dialled:
    with `listen`, `address` or `discover`, or as the first of its cluster.
    """
    from contrada.operations.service.start import Options

    seeds = [] if join in ((), []) else addresses(join)
    if file is None and not (seeds or discover):
        name, cluster = name or "local", cluster or "contrada"
    is_dialled = bool(listen or address or discover or not seeds)
    options = Options(
        None if file is None else str(arguments.path("file", file)),
        None if name is None else arguments.name("a broker's name", name),
        None if data_dir is None else str(arguments.path("data_dir", data_dir)),
        seeds,
        arguments.flag("discover", discover),
        None if cluster is None else arguments.name("a cluster's name", cluster),
        _address(listen),
        _address(address),
        certs=None if certs is None else arguments.path("certs", certs),
        token=token,
        transit=is_dialled if transit is None else arguments.flag("transit", transit),
        insecure=arguments.flag("insecure", insecure),
    )
    options.check()
    return EmbeddedBroker(options)


def _address(text: str | None) -> Address | None:
    return None if text is None else addresses([text])[0]
