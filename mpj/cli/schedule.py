"""`mpjdaemon schedule`: start the scheduler and its status page. Other commands are spared these slow imports."""

import logging
import os

from mpj.core.errors import UserError
from mpj.host import linux
from mpj.net import key, root_files
from mpj.net.tls import Listener
from mpj.scheduler.folder import USERS_OWN, Folder
from mpj.scheduler.page.app import Page
from mpj.scheduler.protocol import PAGE_PORT, PORT
from mpj.scheduler.server.reload import Config
from mpj.scheduler.server.service import Scheduler

Place = tuple[str, int | None]
log = logging.getLogger("mpjdaemon")


async def serve(path: str | None, listen: Place, page: Place | None, accounts: bool) -> None:
    folder = Folder()
    if accounts:
        root_files.check_root(key.path())
        root_files.check_installation()
        root_files.check_folder(folder.path, users_own=USERS_OWN)
        os.umask(linux.umask() | 0o022)  # so that what it makes passes too
    config = Config(path, as_root=folder if accounts else None)
    await config.load()
    if not key.exists() and key.install(key.generate(), replace=False):
        log.info("made the cluster key %s", key.path())
    scheduler = Scheduler(folder, config, accounts)
    listener = Listener(listen[0], PORT if listen[1] is None else listen[1], key.context(server=True))
    try:
        host, port = page or ("127.0.0.1", None)
        if host != "none":
            await Page(scheduler.handlers, folder).serve(host, PAGE_PORT if port is None else port)
    except UserError as error:
        if page:
            raise
        log.warning("%s", error.message)
    await scheduler.run(listener)
