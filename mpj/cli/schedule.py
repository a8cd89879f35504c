"""`mpjdaemon schedule`: start the scheduler and its status page. Other commands are spared these slow imports."""

import logging

from mpj.core.errors import UserError
from mpj.net import credentials, key
from mpj.net.tls import Listener
from mpj.scheduler.folder import Folder
from mpj.scheduler.page.app import Page
from mpj.scheduler.protocol import PAGE_PORT, PORT
from mpj.scheduler.server.reload import Config
from mpj.scheduler.server.service import Scheduler

Place = tuple[str, int | None]
log = logging.getLogger("mpjdaemon")


async def serve(path: str | None, listen: Place, page: Place | None, accounts: bool) -> None:
    if accounts:
        credentials.check_root(key.path(), Folder().path, *filter(None, [path]))
    await (config := Config(path)).load()
    if not key.exists() and key.install(key.generate(), replace=False):
        log.info("made the cluster key %s", key.path())
    scheduler = Scheduler(folder := Folder(), config, accounts)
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
