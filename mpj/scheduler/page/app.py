"""Serve the status page and its JSON API. It is read-only, and loads nothing from other sites."""

import logging
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from importlib import resources
from typing import Any

import jinja2
import msgspec
from aiohttp import web

from mpj.core import units
from mpj.core.errors import BROKEN, UserError, printable, reason
from mpj.net import addresses
from mpj.scheduler.protocol import FINAL, QueuedJobView
from mpj.scheduler.server import views
from mpj.scheduler.server.handlers import Handlers
from mpj.scheduler.server.queue import UnknownJob

log = logging.getLogger("mpjdaemon")
_ROWS = 50  # of each table of jobs, unless all are asked for
_ENDED = 200
_ASSETS = {"page.css": "text/css", "page.js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Page:
    def __init__(self, handlers: Handlers) -> None:
        self._handlers = handlers
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("mpj.scheduler.page"),
            autoescape=True,
            trim_blocks=True,
            lstrip_blocks=True,
            undefined=jinja2.StrictUndefined,
        )
        self._templates.filters |= {
            "duration": units.duration,
            "size": units.size,
            "ago": lambda when: units.duration(time.time() - when),
            "clock": lambda when: time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when)),
            "hue": lambda job: round(int(job) * 137.508) % 360,  # the golden angle keeps neighbours apart
        }

    async def serve(self, host: str, port: int) -> None:
        self._on_loopback = addresses.is_loopback(host)
        app = web.Application(middlewares=[self._guard])
        app.router.add_get("/", self._overview)
        app.router.add_get(r"/jobs/{job:\d{1,18}}", self._job)
        app.router.add_get(r"/api/jobs/{job:\d{1,18}}", self._job)
        app.router.add_get("/api/{part:|jobs|nodes|pools|totals}", self._api)
        app.router.add_get(r"/{name:page\.(css|js)}", self._asset)
        await (runner := web.AppRunner(app, access_log=None)).setup()
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            why = reason(error).rpartition(": ")[2]
            raise UserError(f"no status page on {addresses.shown(host, port)}: {why}; see --page", BROKEN) from None
        log.info("the status page is at http://%s/", addresses.shown(*runner.addresses[0][:2]))

    @web.middleware
    async def _guard(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        """Check the Host header against DNS rebinding, by which any site could read a page on loopback."""
        if self._on_loopback and not _names_loopback(request.host):
            raise web.HTTPForbidden(text="this page answers only as localhost")
        try:
            response = await handler(request)
        except UnknownJob as error:
            raise web.HTTPNotFound(text=error.message) from None
        response.headers.update(_HEADERS)
        return response

    def _everything(self) -> dict[str, Any]:
        cluster, jobs = self._handlers.cluster(), views.of_jobs(self._handlers.queue, _ENDED)
        up = [node for node in cluster.nodes if node.state == "up"]
        states = Counter(job.state for job in jobs)
        totals = {"nodes": len(cluster.nodes), "nodes_up": len(up)}
        totals |= {name: sum(getattr(node, name) for node in up) for name in ("cpus", "free_cpus", "gpus", "free_gpus")}
        totals |= {state: states[state] for state in ("running", "suspended", "waiting", "held")}
        problems = {"config_error": cluster.config_error, "store_error": self._handlers.queue.store_error}
        return {"totals": totals, "nodes": cluster.nodes, "pools": cluster.pools, "jobs": jobs, **problems}

    async def _api(self, request: web.Request) -> web.Response:
        everything, part = self._everything(), request.match_info["part"]
        return _json(everything[part] if part else everything)

    async def _overview(self, request: web.Request) -> web.Response:
        everything, wanted = self._everything(), request.query.get("q", "").strip()
        jobs: list[QueuedJobView] = everything.pop("jobs")
        names = {job.id: f"{job.name} ({job.user})" for job in jobs if job.nodes}
        if wanted:
            jobs = [job for job in jobs if wanted.lower() in f"{job.id} {job.name} {job.user} {job.pool}".lower()]
        tables = {
            "Running": [job for job in jobs if job.state in ("running", "suspended")],
            "Waiting": [job for job in jobs if job.state in ("waiting", "held")],
            "Ended": [job for job in jobs if job.state in FINAL],
        }
        rows = None if "all" in request.query else _ROWS
        return self._html(
            "overview.html", tables=tables, rows=rows, names=names, wanted=printable(wanted), **everything
        )

    async def _job(self, request: web.Request) -> web.Response:
        job = await self._handlers.show(int(request.match_info["job"]), "show")
        return _json(job) if request.path.startswith("/api/") else self._html("job.html", job=job)

    async def _asset(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        body = (resources.files("mpj.scheduler.page") / "templates" / name).read_bytes()
        return web.Response(body=body, content_type=_ASSETS[name])

    def _html(self, template: str, **values: object) -> web.Response:
        return web.Response(text=self._templates.get_template(template).render(values), content_type="text/html")


def _names_loopback(header: str) -> bool:
    name = re.sub(r":\d+$", "", header).strip("[]")
    return name.lower() == "localhost" or (not re.search("[g-z]", name.lower()) and addresses.is_loopback(name))


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")
