"""--install gives a job what uv would install for the same file. The indexes are folders."""

import importlib.metadata
import os
import sys

import pytest
from support.indexes import make_project, publish
from support.wheels import make_wheel

SHOW = "import lib, base; print(lib.WORD, base.WORD)\n"
PRIVATE = "[[tool.uv.index]]\nname = 'own'\nurl = '{top}/private'\n"
FROM_PRIVATE = "[tool.uv.sources]\nlib = {{ index = 'own' }}\n" + PRIVATE + "explicit = true\n"
BY_SYSTEM = """[tool.uv.sources]
lib = [
  {{ path = 'lib', marker = 'sys_platform == "win32"' }},
  {{ path = '../private/lib/lib-1-py3-none-any.whl', marker = 'sys_platform != "win32"' }},
]"""
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def indexes(here):
    """Each lib needs base."""
    for version in "12":
        publish(here.dir / "public", "lib", version, "base")
        publish(here.dir / "public", "base", version)
    publish(here.dir / "private", "lib", "1", "base")
    publish(here.dir / "private", "base", "1")
    make_project(here.dir / "code/lib", "lib", "local", "dependencies = ['base']")
    here.write("../home/.config/uv/uv.toml", f"[[index]]\nurl = '{here.dir}/public'\ndefault = true\n")
    here.env |= {"UV_OFFLINE": "1", "UV_PYTHON": sys.executable}
    here.write("show.py", SHOW)


def write_script(here, settings="", needs=("lib",)):
    block = f"/// script\nrequires-python = '>=3.8'\ndependencies = {list(needs)}\n{settings.format(top=here.dir)}\n///"
    here.write("code/app.py", "".join(f"# {line}\n" for line in block.splitlines()) + SHOW)


def write_project(here, settings="", folder="code"):
    head = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = ['lib']\n"
    here.write(f"{folder}/pyproject.toml", head + settings.format(top=here.dir))


def uv(here, *words):
    result = here.command("uv", "--quiet", *words, env={"TMPDIR": str(here.home)})
    assert result.status == 0, result.err
    return result.out.splitlines()


def run_script(here, *flags):
    return here.run("-n", 1, "--install", *flags, "code/app.py")


def run_with(here, path):
    return here.run("-n", 1, "--requirements", path, "show.py")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (FROM_PRIVATE, "private1 public2"),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                ("[tool.uv.sources]\nlib = {{ path = 'lib' }}", "local public2"),
                ("[tool.uv.sources]\nlib = {{ path = 'lib', editable = true }}", "local public2"),
                ("[tool.uv.sources]\nlib = {{ path = '../private/lib/lib-1-py3-none-any.whl' }}", "private1 public2"),
                (BY_SYSTEM, "private1 public2"),
                (PRIVATE, "private1 private1"),
                (PRIVATE + "default = true", "private1 private1"),
                ("[tool.uv]\nresolution = 'lowest'", "public1 public1"),
                ("[tool.uv]\nconstraint-dependencies = ['base<2']", "public2 public1"),
                ("[tool.uv]\noverride-dependencies = ['base==1']\n" + FROM_PRIVATE, "private1 public1"),
                ("[tool.uv]\noverride-dependencies = ['lib']\nsources.lib.path = 'lib'", "local public2"),
                ("[tool.uv]\nno-sources = true\nsources.lib.path = 'lib'", "public2 public2"),
            ]
        ),
    ],
)
@pytest.mark.parametrize("kind", ["script", pytest.param("project", marks=slow)])
def test_uvs_settings_in_a_file_are_obeyed(here, settings, expected, kind):
    if kind == "script":
        write_script(here, settings)
        assert run_script(here).lines == uv(here, "run", "code/app.py") == [expected]
    else:
        write_project(here, settings)
        assert run_with(here, "code/pyproject.toml").lines == uv(here, "run", "--project=code", "show.py") == [expected]


@slow
def test_a_script_takes_its_folders_index_but_not_a_projects_constraints(here):
    here.write("pyproject.toml", "[tool.uv]\nconstraint-dependencies = ['base>1']\nindex = [{ url = './private' }]")
    write_script(here)
    assert run_script(here).lines == uv(here, "run", "code/app.py") == ["private1 private1"]


@slow
@pytest.mark.parametrize("variable", ["UV_CONFIG_FILE", "PIP_INDEX_URL"])
def test_a_scripts_index_wins_over_the_users(here, variable):
    value = here.home / ".config/uv/uv.toml" if variable == "UV_CONFIG_FILE" else here.dir / "public"
    here.env[variable] = str(value)
    write_script(here, PRIVATE + "default = true")
    assert run_script(here).lines == ["private1 private1"]


@slow
def test_a_branch_of_a_repository_is_followed(here):
    write_script(here, "[tool.uv.sources]\nlib = {{ git = 'file://{top}/code/lib', branch = 'main' }}")
    here.env["UV_OFFLINE"] = "0"
    for word in ("first", "second"):
        here.write("code/lib/src/lib.py", f"WORD = {word!r}")
        commit = "cd code/lib; git init -qb main; git add .; git -c user.name=a -c user.email=a@b commit -qm edit"
        assert here.command("sh", "-ec", commit).status == 0
        assert run_script(here).lines == [f"{word} public2"]


@slow
@pytest.mark.parametrize(
    "settings", [FROM_PRIVATE, "[tool.uv]\nconstraint-dependencies = ['base>1']\nsources.lib.path = 'lib'"]
)
def test_locks_of_every_kind_keep_their_versions(here, settings):
    write_script(here, settings)
    write_project(here, settings)
    uv(here, "lock", "--script", "code/app.py")
    uv(here, "lock", "--project", "code")
    uv(here, "export", "--directory", "code", "--no-emit-project", "-o", "pylock.toml")
    publish(here.dir / "public", "base", "3")
    expected = uv(here, "run", "code/app.py")
    assert expected[0].endswith(" public2")
    assert run_script(here).lines == expected
    for name in ("pyproject.toml", "uv.lock", "pylock.toml", "app.py.lock"):
        assert run_with(here, f"code/{name}").lines == expected


@slow
def test_a_member_of_a_workspace_has_the_roots_sources_and_lock(here):
    here.write("code/pyproject.toml", "[tool.uv]\nworkspace.members = ['lib', 'app']\nsources.lib.workspace = true")
    write_project(here, folder="code/app")
    assert run_with(here, "code/app/pyproject.toml").lines == ["local public2"]
    uv(here, "lock", "--project", "code")
    publish(here.dir / "public", "base", "3")
    assert run_with(here, "code/app/pyproject.toml").lines == ["local public2"]


@slow
def test_other_requirements_must_fit_a_lock(here):
    write_script(here)
    uv(here, "lock", "--script", "code/app.py")
    publish(here.dir / "public", "base", "3")
    assert run_script(here, "--requirements", here.write("more.txt", "base")).lines == ["public2 public2"]
    assert "base==2" in run_script(here, "--requirements", here.write("more.txt", "base>2")).refusal(2)


@slow
def test_a_lock_never_replaces_the_nodes_mpi4py(here):
    write_script(here, needs=["lib", "mpi4py"])
    publish(here.dir / "public", "mpi4py", importlib.metadata.version("mpi4py"))
    uv(here, "lock", "--script", "code/app.py")
    assert run_script(here).lines == ["public2 public2"]
    assert not list(here.home.glob("**/mpj/**/mpi4py.py"))
    publish(here.dir / "public", "mpi4py", "99")
    uv(here, "lock", "--upgrade", "--script", "code/app.py")
    assert "is never replaced" in run_script(here).refusal(2)


@slow
@pytest.mark.parametrize(
    "line",
    [
        "./code/lib ; python_version >= '3'",
        "-e ./code/lib[more] ; python_version >= '3'",
        "lib @ file://{top}/code/lib ; os_name == 'posix'",
        "lib @ file://${{TOP}}/code/lib",
        "-r inner.txt",
        "./outer",
    ],
)
def test_an_edited_project_is_built_again(here, line):
    here.env["TOP"] = str(here.dir)
    here.write("inner.txt", "lib[more] @ ./code/lib ; os_name == 'posix'")
    source = "dependencies = ['lib']\n[tool.uv.sources]\nlib = { path = '../code/lib', editable = true }"
    make_project(here.dir / "outer", "outer", "", source)
    here.write("needs.txt", line.format(top=here.dir))
    assert run_with(here, "needs.txt").lines == ["local public2"]
    here.write("code/lib/src/lib.py", "WORD = 'edited' if 'site-packages' in __file__ else 'not a copy'")
    assert run_with(here, "needs.txt").lines == ["edited public2"]


@slow
def test_a_projects_new_requirements_are_installed(here):
    make_project(here.dir / "code/lib", "lib", "local", "dynamic = ['dependencies']")
    write_script(here, "[tool.uv.sources]\nlib.path = 'lib'")
    for version in "21":
        here.write("code/lib/needs", f"base=={version}")
        assert run_script(here).lines == [f"local public{version}"]


@slow
@pytest.mark.parametrize("route", ["path", "flag", "variable", "uv.toml"])
def test_a_rebuilt_wheel_of_the_same_version_is_installed(here, route):
    here.write("needs.txt", "base\n" + ("./wheels/lib-9-py3-none-any.whl" if route == "path" else "lib"))
    here.env |= {"UV_FIND_LINKS": "wheels"} if route == "variable" else {}
    here.write("uv.toml", "find-links = ['wheels']" if route == "uv.toml" else "")
    flags = ["--find-links", "wheels"] if route == "flag" else []
    (here.dir / "wheels").mkdir()
    for word in ("one", "two"):
        wheel = make_wheel(here.dir / "wheels", {"lib.py": f"WORD = {word!r}"}, "lib", version="9")
        os.utime(wheel, (1e9, 1e9))
        assert here.run("-n", 1, "--requirements", "needs.txt", *flags, "show.py").lines == [f"{word} public2"]


@slow
def test_requirements_that_powershell_wrote_are_read(here):
    assert run_with(here, here.write("needs.txt", "lib==1\r\n".encode("utf-16"))).lines == ["public1 public2"]


@pytest.mark.parametrize(
    "cache", ["{top}/code/../cache", *(pytest.param(each, marks=slow) for each in ("{top}/link/../cache", "cache"))]
)
def test_the_cache_may_have_any_path(here, cache):
    (here.dir / "link").symlink_to("code/lib")
    here.env["XDG_CACHE_HOME"] = cache.format(top=here.dir)
    write_script(here)
    assert run_script(here, "-wdir", "public").lines == ["public2 public2"]


@slow
def test_packages_that_uv_puts_elsewhere_are_missed(here):
    here.write("uv.toml", "[pip]\ntarget = 'elsewhere'")
    result = run_with(here, here.write("needs.txt", "lib"))
    assert result.status != 0
    assert "Traceback" not in result.err


@pytest.mark.parametrize(
    "write",
    [
        "open(lib.__file__, 'a').write('WORD = 0')",
        pytest.param("os.remove(lib.__file__)", marks=slow),
        pytest.param(
            "open(os.path.dirname(lib.__file__) + '/a.pth', 'w').write('import lib; lib.WORD = 0')", marks=slow
        ),
    ],
)
def test_what_a_job_writes_to_its_environment_reaches_no_later_job(here, write):
    needs = here.write("needs.txt", "lib")
    assert here.python(1, f"import lib, os; {write}; print('done')", "--requirements", needs).lines == ["done"]
    assert run_with(here, needs).lines == ["public2 public2"]
    assert not [path for path in here.home.rglob("lib.py") if "WORD = 0" in path.read_text()]


@slow
def test_what_a_job_writes_reaches_no_job_beside_it(here):
    flags = ["--requirements", here.write("needs.txt", "lib")]
    here.write("edit.py", "import lib; open(lib.__file__, 'a').write('WORD = 0'); print(lib.WORD)")
    inner = ["mpjrun", "-n", "1", *map(str, flags), "edit.py"]
    source = f"import os, subprocess; subprocess.run({inner}, env={here.env}); import lib; print(lib.WORD)"
    assert here.python(1, source, *flags).lines == ["public2", "public2"]


@slow
def test_a_lock_with_accents_is_read_in_an_ascii_locale(here):
    write_script(here)
    here.write("pylock.toml", "\n".join([*uv(here, "export", "--script=code/app.py", "--format=pylock.toml"), ""]))
    with (here.dir / "pylock.toml").open("a", encoding="utf-8") as lock:
        lock.write("[tool.notes]\nby = 'Zoë'\n")
    here.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert run_with(here, "pylock.toml").lines == ["public2 public2"]


@pytest.mark.rig
def test_a_users_jobs_share_large_libraries_only_while_they_are_unchanged(here):
    def run(command):
        job = [
            "mpjrun",
            "-n",
            "1",
            "--requirements",
            "needs.txt",
            "sh",
            "-c",
            f"cd $VIRTUAL_ENV/lib/*/site*; {command}",
        ]
        return here.command("unshare", "--map-user=1000", *job)

    here.write("needs.txt", "--find-links .\nbig")
    make_wheel(here.dir, {"big.so": bytes(1 << 20)}, "big")
    whole = [f"444 2 {1 << 20}"]
    assert run("stat -c '%a %h %s' big.so").lines == whole
    assert run("chmod u+w big.so; echo more >> big.so").lines == []
    assert "an earlier job has written to" in run("true").refusal(125)
    assert run("stat -c '%a %h %s' big.so").lines == whole
