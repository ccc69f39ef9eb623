"""What an admin may ask of every broker, or tell it to do.

A command travels as a `Survey` whose topic is the name of its class, and whose `arguments` are its
fields. Those are checked against their annotations, as a frame's are.
"""

from typing import Any

Command = tuple[Any, ...]
