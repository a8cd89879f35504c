"""jinja2: a template, and its random text."""

import jinja2

from probe import report

report(text=jinja2.Template("{{ 1 + 1 }}").render(), filler=jinja2.Template("{{ lipsum(1) }}").render())
