"""What a broker does beyond plain events. `../feature.py` says what a feature is.

Each has one line here. Nothing else in the router imports it, and none imports another.
"""

from contrada.router.core.feature import Feature
from contrada.router.core.features.client_list import ClientList as ClientList
from contrada.router.core.features.cursors import Cursors as Cursors
from contrada.router.core.features.federation import Federation as Federation
from contrada.router.core.features.gateway_rows import GatewayRows as GatewayRows
from contrada.router.core.features.mirrors import Mirrors as Mirrors
from contrada.router.core.features.quenching import Quenching as Quenching
from contrada.router.core.features.queues import Queues as Queues
from contrada.router.core.features.quotas import Quotas as Quotas
from contrada.router.core.features.requests import Requests as Requests
from contrada.router.core.features.roster import Members as Members
from contrada.router.core.features.state import State as State
from contrada.router.core.features.totals import Totals as Totals
from contrada.router.core.features.unread_payloads import UnreadPayloads as UnreadPayloads

FEATURES = tuple(Feature.__subclasses__())
