"""A rank of `mpj.run`: it reads the function and its arguments from a file, and sends back the value.

The file holds two pickles: the caller's sys.path, and then the call.
"""

from __future__ import annotations

import os
import pickle
import sys

from . import protocol
from .hooks import notes


def run() -> None:
    with open(os.path.join(os.path.dirname(os.environ["MPJ_CONF"]), protocol.CALL_FILE), "rb") as file:
        sys.path[:] = dict.fromkeys([*pickle.load(file), *sys.path])
        function, args = pickle.load(file)
    value = function(*args)
    del args
    with open(notes.open_stream(protocol.VALUE), "wb") as pipe:
        if value is None:  # as most are, and it spares an import
            pickle.dump(value, pipe)
        else:
            __import__("cloudpickle").dump(value, pipe)
