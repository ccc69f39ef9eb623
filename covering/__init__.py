"""Filters: the language, what they cover, and which of them an event matches.

A filter's text becomes a tree in `language`, and the tree a normal form in `algebra`. `filter`
holds the two steps together, and `templates` is its short cut past both. By their normal forms,
`tables` decides which filters cross a link, and `matching` which events do.

`relation` and `mismatches` explain filters to people. Routing uses neither.
"""
