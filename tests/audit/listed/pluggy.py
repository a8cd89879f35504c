"""pluggy: a hook and its plug-in."""

import pluggy

from probe import report


class Plugin:
    @pluggy.HookimplMarker("probe")
    def double(self, number):
        return 2 * number


manager = pluggy.PluginManager("probe")
manager.register(Plugin(), "own")
report(results=manager.hook.double(number=2))
