"""optree: a tree taken apart and put together."""

import optree

from probe import report

leaves, shape = optree.tree_flatten({"b": (1, 2), "a": [3]})
report(leaves=leaves, tree=optree.tree_unflatten(shape, leaves))
