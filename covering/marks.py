"""The attributes that Contrada adds to an event. They route as others do, unseen by users."""

KEY = "$contrada_key"
"""The event is the newest value of this key."""
FORGET = "$contrada_forget"
"""As a batch's only name: these keys have no value any more."""
EXPIRES = "$contrada_expires"
"""In microseconds since 1970, by the publisher's clock."""
GROUP = "$contrada_group"
"""The batch is one transaction."""
TO = "$contrada_to"
"""Only subscriptions to this mailbox get the event."""

MARKS = frozenset({KEY, FORGET, EXPIRES, GROUP, TO})
