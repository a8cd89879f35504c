"""Reload the settings when their files change, and run the command that generates the pools file."""

import asyncio
import contextlib
import logging
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from mpj.core.errors import UserError, reason
from mpj.core.limits import MAX_FILE
from mpj.launcher.staging.sources import read_text
from mpj.net import key, root_files
from mpj.scheduler import settings as files
from mpj.scheduler.folder import Folder
from mpj.scheduler.settings import Settings

log = logging.getLogger("mpjdaemon")
_GENERATOR_SECONDS = 60


class Config:
    def __init__(self, path: str | None, as_root: Folder | None = None) -> None:
        """Under --accounts, `as_root` is the scheduler's folder. All that we read or run must then be root's alone."""
        self._as_root = as_root
        self.settings = Settings()
        self._path = path and os.path.abspath(path)
        self._errors: dict[str, str] = {}
        self._watched = [self._path]
        self._loaded = self._noticed = self._stamps()
        self._generated = time.monotonic()

    @property
    def error(self) -> str | None:
        return "; ".join(dict.fromkeys(self._errors.values())) or None

    async def load(self) -> None:
        """Read the files. On an error it raises UserError, and the old settings stay."""
        if not self._path:
            return
        self._loaded = self._stamps()
        if self._as_root:
            folder = self._as_root
            root_files.check_root(self._path, key.path(), folder.database, folder.code, folder.jobs)
        old, fresh = self.settings, files.load_main(self._path)
        self._check_pools(fresh)
        if fresh.generator and (fresh.generator != old.generator or fresh.pools_file != old.pools_file):
            await self._generate(fresh)
        if fresh.pools_file:
            self._watched = [self._path, fresh.pools_file]
            self._loaded = [self._loaded[0], self._stamps()[1]]
            fresh = files.with_pools(fresh, read_text(fresh.pools_file), fresh.pools_file)
        self.settings = fresh

    async def refresh(self) -> bool:
        """Reload files that have changed and then settled; call it regularly. Returns whether the settings are new."""
        generator = self.settings.generator
        if generator and time.monotonic() > self._generated + generator.every:
            with self._recording_errors("generator"):
                await self._generate(self.settings)
        before, self._noticed = self._noticed, self._stamps()
        if self._noticed == before != self._loaded:
            with self._recording_errors("file"):
                await self._reload()
                log.info("reloaded %s", self._path)
                if not self.settings.generator:
                    self._errors.clear()
                return True
        return False

    async def _reload(self) -> None:
        try:
            if self._as_root:
                root_files.check_installation()
            await self.load()
        except root_files.Untrusted:
            self._loaded = []  # try again, since the cure may change no file that is watched
            raise

    def _check_pools(self, settings: Settings) -> None:
        if self._as_root and settings.pools_file:
            root_files.check_root(settings.pools_file)
        if self._as_root and self._path and settings.generator:
            root_files.check_command(settings.generator.command, os.path.dirname(self._path))

    @contextlib.contextmanager
    def _recording_errors(self, source: str) -> Iterator[None]:
        try:
            yield
            self._errors.pop(source, None)
        except UserError as error:
            if self._errors.get(source) != error.message:
                log.error("the old settings stay: %s", error.message)
            self._errors[source] = error.message

    def _stamps(self) -> list[object]:
        stamps: list[object] = []
        for path in filter(None, self._watched):
            try:
                status = os.stat(path)
                distrust = root_files.why_untrusted(path) if self._as_root else ""
                stamps.append((status.st_ino, status.st_size, status.st_mtime_ns, distrust))
            except OSError:
                stamps.append(None)
        return stamps

    async def _generate(self, settings: Settings) -> None:
        assert settings.generator and settings.pools_file and self._path
        self._generated = time.monotonic()
        name = f"the generator {settings.generator.command[0]}"
        self._check_pools(settings)
        environ = root_files.safe_environment() if self._as_root else None
        try:
            text = await _output_of(settings.generator.command, os.path.dirname(self._path), environ, name)
            files.with_pools(settings, text, f"the output of {name}")
            if not os.path.exists(settings.pools_file) or read_text(settings.pools_file) != text:
                self._write_pools(settings.pools_file, text)
        except (OSError, ValueError) as error:
            raise UserError(f"{name}: {reason(error)}") from None

    def _write_pools(self, path: str, text: str) -> None:
        draft = Path(f"{path}.new")
        draft.unlink(missing_ok=True)  # it may be a link, or somebody else's
        draft.touch(0o644 if self._as_root else 0o666, exist_ok=False)
        draft.write_text(text, encoding="utf-8", newline="")
        draft.replace(path)


async def _output_of(command: list[str], folder: str, environ: dict[str, str] | None, name: str) -> str:
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        child = await asyncio.create_subprocess_exec(
            *command,
            cwd=folder,
            env=environ,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
        try:
            status = await asyncio.wait_for(child.wait(), _GENERATOR_SECONDS)
        except TimeoutError:
            raise UserError(f"{name} took more than {_GENERATOR_SECONDS} s") from None
        finally:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)
        if status:
            said = os.fsdecode(os.pread(err.fileno(), 4096, max(os.fstat(err.fileno()).st_size - 4096, 0)))
            raise UserError(f"{name} failed with status {status}: {''.join(said.strip().splitlines()[-1:])}")
        if os.fstat(out.fileno()).st_size > MAX_FILE:
            raise UserError(f"the output of {name} is past the limit of {MAX_FILE >> 20} MiB")
        return os.pread(out.fileno(), MAX_FILE, 0).decode("utf-8-sig", "surrogateescape")
