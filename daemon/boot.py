"""What `mpjdaemon boot` runs on a host: it installs the key and starts a daemon that outlives the login.

The order comes as JSON on stdin, so that nothing of it is on a command line. The answer is the exit status
and the last line of stderr.
"""

import json
import os
import subprocess
import sys
import time

import platformdirs

from mpj.core.errors import Refusal
from mpj.net import key

_START_SECONDS = 20


def boot(content: bytes, listen: str, replace_key: bool) -> None:
    if not key.install(content, replace_key) and key.path().read_bytes() != content:
        raise Refusal(f"it has a different cluster key in {key.path()}; replace that with --force")
    folder = platformdirs.user_state_path("mpj", ensure_exists=True)
    # Hosts may share a home folder.
    log = folder / f"daemon-{os.uname().nodename}-{listen}.log"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SSH_")}
    with log.open("ab") as output, log.open("rb") as written:
        written.seek(0, os.SEEK_END)
        daemon = subprocess.Popen(
            [sys.executable, "-P", "-m", "mpj.cli.start", "serve", "--listen", listen],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
        said, deadline = b"", time.monotonic() + _START_SECONDS
        while True:
            ended = daemon.poll() is not None
            if b" is listening on " in (said := said + written.read()):
                return
            if ended or time.monotonic() > deadline:
                daemon.kill()
                raise Refusal(os.fsdecode(said).strip().rpartition("\n")[2] or f"the daemon did not start; see {log}")
            time.sleep(0.02)


if __name__ == "__main__":
    order = json.load(sys.stdin)
    try:
        boot(order["key"].encode(), order["listen"], order["force"])
    except (Refusal, OSError) as error:
        sys.exit(str(error))
