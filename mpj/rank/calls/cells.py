"""Run a notebook's cell on a rank, in the rank's `__main__`, and render what rank 0 displays.

IPython takes half a second to import and a node need not have it, so its display protocol is followed here by hand.
"""

from __future__ import annotations

import ast
import io
import linecache
import os
import sys

from ..hooks import import_hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict

    Bundle = Dict[str, Any]  # an object's representations, by MIME type

_PYPLOT = "matplotlib.pyplot"
_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
}
_publishers: list[Callable[[Bundle], None]] = []  # rank 0's, if it is in this process


def run(name: str, publish: Callable[[Bundle], None]) -> Bundle | None:
    """Run the cell whose lines are cached under `name`. On rank 0, returns the value of its last expression."""
    lines, namespace = linecache.getlines(name), vars(sys.modules["__main__"])
    if _is_first():
        _publishers[:] = [publish]
    if "display" not in namespace:
        namespace["display"] = display
        import_hooks.after_import(_PYPLOT, lambda pyplot: setattr(pyplot, "show", show))
    source = "".join(["\n", *lines[1:]])  # the first line is `%%mpj`
    tree: Any = compile(source, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    try:
        exec(compile(tree, name, "exec", dont_inherit=True), namespace)
        value = last and eval(compile(ast.Expression(last.value), name, "eval", dont_inherit=True), namespace)
        if last is None or value is None or not _is_first() or _ends_with_semicolon(lines, last):
            return None
        return _render(value)
    finally:
        show()


def display(*objects: object) -> None:
    """Show objects in the notebook, if this is rank 0."""
    for each in objects if _is_first() else ():
        _publishers[0](_render(each))


def show(*_: object, **__: object) -> None:
    """Show rank 0's open figures in the notebook, and close every rank's."""
    pyplot = sys.modules.get(_PYPLOT)
    if pyplot and (_is_first() or not _publishers):  # ranks that are threads share rank 0's figures
        display(*map(pyplot.figure, pyplot.get_fignums()))
        pyplot.close("all")


def _is_first() -> bool:
    return os.environ.get("MPJ_RANK") == "0"


def _ends_with_semicolon(lines: list[str], last: Any) -> bool:
    line: str = lines[last.end_lineno - 1]
    return line.encode()[last.end_col_offset :].lstrip().startswith(b";")


def _render(value: Any) -> Bundle:
    bundle: Bundle = {}
    figures = sys.modules.get("matplotlib.figure")
    if figures and isinstance(value, figures.Figure):
        value.savefig(image := io.BytesIO(), format="png", bbox_inches="tight")
        bundle["image/png"] = image.getvalue()
        if _PYPLOT in sys.modules:  # or the cell's end would show it again
            sys.modules[_PYPLOT].close(value)
    else:
        bundle.update(_represent(value, "_repr_mimebundle_", include=None, exclude=None) or {})
        for kind, method in _METHODS.items():
            if kind not in bundle and (data := _represent(value, method)) is not None:
                bundle[kind] = data
    return {"text/plain": repr(value), **bundle}


def _represent(value: object, method: str, **options: object) -> Any:
    """What one of the value's display methods gives, without any metadata."""
    if not callable(getattr(type(value), method, None)):
        return None
    try:
        data = getattr(value, method)(**options)
    except NotImplementedError:
        return None
    return data[0] if isinstance(data, tuple) else data
