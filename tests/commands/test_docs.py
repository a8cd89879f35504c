"""The manual's examples: a `python` block is saved under the name in its first line, and a `console` block is run."""

import re

import pytest
from support.sandbox import ROOT

PAGES = [path for path in sorted(ROOT.glob("docs/*.md")) if "```console" in path.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
@pytest.mark.slow
def test_the_examples_print_what_the_page_says(here, page):
    for kind, first, rest in re.findall(r"(?s)```(python|console)\n(.*?)\n(.*?)```", page.read_text()):
        if kind == "python":
            here.write(first.removeprefix("# "), f"{first}\n{rest}")
        else:
            result = here.command("bash", "-c", f"{first.removeprefix('$ ')} 2>&1")
            assert rest.rstrip() in result.out
