"""mpjrun's Python API. The names in `__all__` are public; every submodule is private."""

__all__: list[str] = []
