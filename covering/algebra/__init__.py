"""The normal form of a filter, and the tree that indexes many of them.

A filter's normal form is an OR of conjunctions. A conjunction allows a set of values for each
attribute that it tests, so it is a *box* in the space of events, and the code uses both words.
One box covers another if it does so along every dimension.

Read `value_set`, `conjunction` and `normal_form`, in that order, and then `box_tree`.
"""
