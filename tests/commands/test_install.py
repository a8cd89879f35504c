"""The distribution, installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from support.sandbox import ROOT, Sandbox

PACKAGES = Path(sysconfig.get_path("purelib"))


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository with the files as they are now."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("mpj", "launcher", "daemon"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    script = "git init -q; git add .; git -c user.name=test -c user.email=test@localhost commit -qm test"
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, timeout=60)
    return folder


def venv_with(sandbox: Sandbox, *prefixes):
    """A new venv that has only these of our own packages, so that no test needs a package index."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", sandbox.dir / "venv"], check=True, timeout=60)
    (site,) = sandbox.dir.glob("venv/lib/*/site-packages")
    for path in PACKAGES.iterdir():
        if path.name.startswith(prefixes):
            (site / path.name).symlink_to(path)
    return sandbox.dir / "venv/bin"


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_copy_runs_a_job(here, checkout, source):
    wheel_of = f"git+file://{checkout}" if source == "git" else shutil.copytree(checkout, here.dir / "copy", True)
    built = here.command("pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "--no-index", wheel_of)
    assert built.status == 0, built.err
    (wheel,) = here.dir.glob("*.whl")
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    tree = {
        os.path.join(folder, name) for folder, _, names in os.walk(checkout / "mpj", followlinks=True) for name in names
    }
    assert shipped == {os.path.relpath(path, checkout) for path in tree}

    bin = venv_with(here, "msgspec", "mpi4py")
    assert (
        here.command("pip", "--python", bin / "python", "install", "-q", "--no-deps", "--no-index", wheel).status == 0
    )
    env = {"MPI4PY_LIBMPI": f"{sys.prefix}/lib", "LD_LIBRARY_PATH": f"{sys.prefix}/lib"}
    assert "3.1415926536" in here.command(bin / "mpjrun", "-n", 2, ROOT / "examples/pi.py", env=env).lines[0]


@pytest.mark.parametrize(("packages", "install"), [((), "mpi4py mpich"), (("mpi4py",), "mpich")])
def test_with_no_mpi_one_line_gives_the_install_command(here, packages, install):
    python = venv_with(here, *packages) / "python"
    result = here.run("--python", python, "-n", 3, ROOT / "examples/hello.py", env={"MPI4PY_LIBMPI": "/nowhere"})
    assert f"`{python} -m pip install {install}`" in result.refusal(1)
