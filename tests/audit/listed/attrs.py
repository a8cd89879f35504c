"""attrs: the order of a class's fields."""

import attrs

from probe import report


@attrs.define
class Point:
    y: int = attrs.field(default=1)
    x: int = attrs.field(default=2)


report(point=Point(), values=attrs.astuple(Point()))
