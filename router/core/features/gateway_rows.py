"""Rows that gateways keep in the log's key-value table, so that mirrors and backups have them.

- All the changes of one `Save` are in one commit, and saves take effect in the order given.
- A save is answered when its commit counts. With no mirror in reach, that may be much later.
- The router holds none of these rows. The driver reads them from the disk (`DiskLog.rows`).
"""

from contrada.protocol.frames import Stamp
from contrada.protocol.priorities import NORMAL
from contrada.router.core.effects import Saved
from contrada.router.core.feature import Feature, Handlers
from contrada.router.core.inputs import Save
from contrada.router.core.storage import GATEWAYS, Value


class GatewayRows(Feature):
    def handlers(self) -> Handlers:
        return Handlers(signals={Save: self._on_save})

    def _on_save(self, save: Save) -> None:
        writer, request, user = self.parts.writers[NORMAL], save.request, GATEWAYS + save.user

        def answer(has_worked: bool) -> None:
            self.context.effects.append(Saved(request, None if has_worked else writer.failure))

        # With one time for all, the last change wins, whatever the clock has done meanwhile.
        stamp, rows = Stamp(writer.log.stream, 0, 0, "", 0, 0, 0), save.rows.items()
        kept = [Value(key, user, stamp, 0, body) for key, body in rows if body is not None]
        dropped = [Value(key, user, stamp, 0, b"") for key, body in rows if body is None]
        writer.save(kept, dropped, answer)
