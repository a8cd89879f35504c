"""Helpers for the commands that are built on click, `mpjdaemon` and `mpjctl`."""

import re
from collections.abc import Callable

import click
import msgspec

from mpj.core.errors import UserError

SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


def run(group: click.Group, name: str, words: list[str]) -> int:
    words = ["-" + word if re.match(r"-[a-z]{2}", word) else word for word in words]  # accept -flag for --flag
    try:
        return int(group.main(words or ["--help"], name, standalone_mode=False) or 0)
    except click.ClickException as error:
        raise UserError(" ".join(error.format_message().split())) from None
    except click.Abort:
        return 130


def parsed(parse: Callable[[str], object]) -> Callable[[click.Context, click.Parameter, str | None], object]:
    def callback(_: click.Context, __: click.Parameter, text: str | None) -> object:
        try:
            return None if text is None else parse(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value).decode()))
