"""platformdirs: folders that follow the variables."""

import platformdirs

from probe import report

CHANGES = [{"env": {"XDG_DATA_HOME": "/elsewhere"}}]

report(data=platformdirs.user_data_dir("app"), settings=platformdirs.user_config_dir("app"))
