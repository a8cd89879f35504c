"""The plugin's name in release 0.1.0, which an editable install or a `-p` option may still use."""

pytest_plugins = ["mpj.pytest_plugin.hooks"]
