"""One flag, and the functions that declare it as a field of `Options`.

As with `dataclasses.field`, each function returns a Flag but is annotated with the type of the field. That type comes
from the flag's parser, so mypy checks every use of an option against what the parser returns.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypedDict, TypeVar, Unpack

    T = TypeVar("T")

    class Traits(TypedDict, total=False):
        section: bool
        keyword: bool
        optional_folder: bool
        name: str


class Flag:
    def __init__(
        self,
        spellings: str,
        help: str,
        metavar: str = "",
        parse: "Callable[..., object] | None" = None,
        *,
        multiple: bool = False,
        section: bool = False,
        keyword: bool = True,
        optional_folder: bool = False,
        name: str = "",
    ) -> None:
        self.spellings = spellings  # each takes one dash or two
        self.help = help
        self.metavar = metavar  # a word for each value that the flag takes
        self.parse = parse  # takes those values, and raises ValueError; None for a switch
        self.multiple = multiple
        self.section = section  # it belongs to one `:` section, not to the whole job
        self.keyword = keyword  # `mpj.run`, `mpj.World` and `%%mpj` take it too
        self.optional_folder = optional_folder  # its value is `.` unless a folder follows
        self.name = name  # of the field that it sets; by default, the one that it is declared as

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = self.name or name

    @property
    def words(self) -> int:
        return len(self.metavar.split())


class Deferred:
    """Stands for a module of parsers, and imports it when one of them is first called."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> "Callable[..., object]":
        def parse(*words: str) -> object:
            module = __import__(self._module, fromlist=[name])
            return getattr(module, name)(*words)

        return parse


def switch(spellings: str, help: str, **traits: "Unpack[Traits]") -> bool:
    """A flag without a value."""
    return Flag(spellings, help, **traits)  # type: ignore[return-value]


def option(
    spellings: str, metavar: str, parse: "Callable[..., T]", help: str, **traits: "Unpack[Traits]"
) -> "T | None":
    """A flag with a value. The last one given wins, so that a command line can override an alias."""
    return Flag(spellings, help, metavar, parse, **traits)  # type: ignore[return-value]


def repeated(
    spellings: str, metavar: str, parse: "Callable[..., T]", help: str, **traits: "Unpack[Traits]"
) -> "list[T]":
    """A flag whose values add up."""
    return Flag(spellings, help, metavar, parse, multiple=True, **traits)  # type: ignore[return-value]


def choice(spellings: str, choices: str, help: str, metavar: str = "") -> str | None:
    """A flag whose value is one of `a|b|c`, in any case. The help shows `metavar`, or else the choices."""

    def parse(text: str) -> str:
        from mpj.flags import values

        return values.one_of(text, *choices.split("|"))

    return option(spellings, metavar or choices, parse, help)
