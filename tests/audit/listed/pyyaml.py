"""pyyaml: loading, and dumping to a file that is left open."""

import yaml

from probe import rank, report

report(loaded=yaml.safe_load("a: [1, 2]"), in_c=yaml.__with_libyaml__)
file = open(f"{rank}.yaml", "w")
yaml.safe_dump({"rank": rank}, file)
