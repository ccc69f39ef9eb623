"""Filters: the language, which filters cover which, and which of them an event matches.

Filter F *covers* filter G if F matches every event that G does. A broker that has forwarded F on a
link need not forward G there. The idea is from Carzaniga, Rosenblum and Wolf, "Design and
Evaluation of a Wide-Area Event Notification Service" (ACM TOCS, 2001), which describes Siena.

A good order in which to read this package:

1. `filter` and `advertisement` are what the rest of Contrada uses.
2. `language` parses a filter's text to a tree, and defines what it means to match. Its
   `functions` has the table of functions.
3. `algebra` turns the tree into a normal form, on which covering is decided. Its `predicates`
   gives the bounds that each form implies.
4. `tables` picks the filters to forward on a link. Start at `covering_set`.
5. `matching` finds the filters that an event matches. Start at `match_index`.

`templates` is a shortcut past the parser. `relation`, `mismatches` and `warnings` explain filters
to people, and routing uses none of them.
"""
