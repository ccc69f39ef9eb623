"""Everything that clients and brokers say to each other. docs/protocol.md tells the story.

A frame's name and the order of its fields are the wire format. A later version may add a field
only at the end, with a default.
"""

# ruff: noqa: F403, F405

from contrada.protocol.frames.connection import *
from contrada.protocol.frames.events import *
from contrada.protocol.frames.quenching import *
from contrada.protocol.frames.queues import *
from contrada.protocol.frames.recovery import *
from contrada.protocol.frames.requests import *
from contrada.protocol.frames.routing import *
from contrada.protocol.frames.surveys import *

Request = Subscribe | Unsubscribe | Advertise | Unadvertise | Survey

Frame = (
    (Hello | Welcome | Heartbeat | Goodbye | Compressed)
    | (Publish | Unlogged | Events | Deliver | Checkpoint | Taken)
    | (MoreFilters | Request | Pause | Report | Done | Refused)
    | (Watch | Unwatch | Wanted | Heard | Lease)
    | (Progress | Pending | Missed)
    | (Join | Ask | Grant | Left | Keep)
    | (Records | Admit | Routes | InForce | Withdraw)
    | (Begin | Interrupt | Marks | Probe | Reading | Fetch | Page)
)
