"""colorama: it wraps the rank's own streams, and strips colours from a pipe."""

import colorama

from probe import report

colorama.init()
print(colorama.Fore.RED + "red")
report(red=colorama.Fore.RED)
