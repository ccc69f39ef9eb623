"""Everything that clients and brokers say to each other. docs/protocol.md tells the story.

A frame's name and the order of its fields are the wire format, and so are a named tuple's fields.
The name is that of its class, unless the class declares a `wire_name`.

- Add a field only at the end, with a default. An earlier version ignores it, and so drops it from
  a frame that it passes on.
- An earlier version refuses a new frame. Send one only if the handshake has agreed on a capability
  or a version that has it.
- Either needs a line in docs/protocol.md and a sample in tests/compatibility, which tests demand.
"""

# ruff: noqa: F403, F405

from contrada.protocol.frames.connection import *
from contrada.protocol.frames.cursors import *
from contrada.protocol.frames.events import *
from contrada.protocol.frames.mirrors import *
from contrada.protocol.frames.quenching import *
from contrada.protocol.frames.queues import *
from contrada.protocol.frames.recovery import *
from contrada.protocol.frames.requests import *
from contrada.protocol.frames.roster import *
from contrada.protocol.frames.routing import *
from contrada.protocol.frames.surveys import *
from contrada.protocol.frames.totals import *

Request = Subscribe | Unsubscribe | Advertise | Unadvertise | Survey

Frame = (
    (Hello | Welcome | Heartbeat | Goodbye | Pace)
    | (Publish | Nack | Events | NextEvents | Deliver | Checkpoint | Ack | Fragment | Echo)
    | (MoreFilters | Request | Pause | Report | Done | Refused)
    | (Watch | Unwatch | Wanted | Heard | Lease)
    | (Progress | Pending | StateAsOf | Missed)
    | (Locate | Reached | LoadCursor | SaveCursor)
    | (Join | Ask | Grant | Left | Keep)
    | (Records | Admit | Routes | InForce | Withdraw)
    | (Begin | Interrupt | Marks | Probe | Reading | Fetch | RemovalsWanted | Page)
    | (Fold | CancelFold | Folded | Totalled | Ended)
    | (Pull | Pulled)
    | (Roster | Brokers)
)
