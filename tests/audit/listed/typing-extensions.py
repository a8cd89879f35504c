"""typing-extensions: a typed dictionary."""

import typing_extensions

from probe import report


class Point(typing_extensions.TypedDict):
    x: int
    y: typing_extensions.NotRequired[int]


report(required=Point.__required_keys__)
