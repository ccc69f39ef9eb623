"""Content-based routing over the tree, as in Siena. docs/routing.md has a worked example.

1. An advertisement is forwarded to every broker.
2. A subscription is forwarded toward the advertisements that overlap it.
3. An event is forwarded toward the subscriptions that match it.
4. A broker does not forward a subscription or an advertisement if it has already forwarded a wider
   one on that link. When the wider one is removed, it forwards what that had covered.

`table.py` has rules 1 and 2, `forwarding.py` rule 3, and `interface.py` rule 4. `propagation.py`
runs the changes in order, `rounds.py` turns them into frames, and `acknowledgements.py` learns
when they have reached every broker.

Carzaniga, Rosenblum and Wolf, "Design and Evaluation of a Wide-Area Event Notification Service",
ACM Transactions on Computer Systems 19, 2001.
"""
