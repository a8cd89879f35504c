"""What a rank finds around it: variables, folder, limits and CPUs."""

import os

import pytest

from mpj.host.linux import usable_cores

CORES = usable_cores()


def show(*names):
    return ["sh", "-c", "echo " + " ".join(f"${{{name}-unset}}" for name in names)]


def test_a_rank_knows_its_place(here):
    source = """
        import mpj, os
        me = mpj.context()
        print(*me[:6], me.device, os.environ["MPJ_ATTEMPT"], open(me.conf).read().split())
        """
    here.write("mpjdev.conf", "localhost@7001@1\nlocalhost@7000@0")
    conf = "['localhost@7000@0', 'localhost@7001@1']"
    assert here.python(2, source, "--conf", "mpjdev.conf").lines == [
        f"{rank} 2 {rank} 2 localhost 700{rank} niodev 0 {conf}" for rank in range(2)
    ]


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ([], "a b unset"),
        (["-x", "C=1=2", "-x", "A"], "a b 1=2"),
        (["-genv", "A", "g", "-genv", "C=g", "-env", "A", ""], "b g"),
        (["-genvnone", "-x", "B"], "unset b unset"),
        (["-genvlist", "A,C"], "a unset unset"),
        (["-genvnone", "-envall"], "a b unset"),
        (["-genvall", "-envlist", "B"], "unset b unset"),
        (["-envnone"], "unset unset unset"),
    ],
    ids=str,
)
def test_variables_are_passed_on_and_set(here, flags, shown):
    assert here.run(*flags, "-n", 1, *show("A", "B", "C"), env={"A": "a", "B": "b"}).lines == [shown]


def test_the_users_pmi_settings_arrive_and_another_jobs_do_not(anywhere):
    env = {"PMI_MMAP_SYNC_WAIT_TIME": "9", "PMIX_SYSTEM_TMPDIR": "/x", "PMI_PORT": "a:1", "PMIX_SERVER_URI41": "b"}
    assert anywhere.run("-n", 2, *show(*env), env=env).lines == ["9 /x unset unset"] * 2


def test_what_another_launchers_pmix_server_has_set_is_left_out(here):
    env = {"PMIX_NAMESPACE": "outer", "PMIX_SYSTEM_TMPDIR": "/x", "PMIX_DEBUG": "0"}
    assert "outer" not in (line := here.run("-n", 1, *show(*env), env=env).lines[0])
    assert "/x" not in line and line.endswith(" 0")


def test_mca_parameters_become_variables(here):
    assert here.run("--mca", "btl", "self", "-n", 1, *show("OMPI_MCA_btl")).lines == ["self"]


def test_text_that_is_shell_syntax_or_not_utf8_arrives_unchanged(anywhere):
    text = b"caf\xe9 $(touch x) `a` ; 'q\" \n-o"
    source = "import os, sys; os.write(1, os.fsencode(sys.argv[1]) + os.environb[b'V'] + os.environb[b'W'])"
    result = anywhere.run("-x", b"W=" + text, "-n", 1, anywhere.write("app.py", source), text, env={"V": text})
    assert result == (0, text * 3, b"")


def test_ranks_start_in_the_working_folder_with_the_umask(anywhere):
    anywhere.write("app.py", "import os; print(os.path.basename(os.getcwd()), oct(os.umask(0)))")
    (anywhere.dir / "a b").mkdir()
    assert anywhere.run("-wd", "a b", "app.py", ":", "app.py", umask=0o027).lines == ["a b 0o27", "work 0o27"]


@pytest.mark.parametrize(
    ("flags", "env", "shown"),
    [
        (["-n", 1], {}, "unset unset"),
        (["-n", 2], {}, f"{max(CORES // 2, 1)} unset"),
        (["-n", 2, "-nt", 5], {}, "5 unset"),
        (["-n", 2, "--map-by", "slot:PE=3:OVERSUBSCRIBE"], {}, "3 unset"),
        (["-n", 2], {"MKL_NUM_THREADS": "7"}, "unset 7"),
        (["-n", 2, "mpjrun", "-n", 1], {}, "unset unset"),
        (["-n", 2, "env", "OMP_NUM_THREADS=99", "mpjrun", "-n", 2], {}, "99 unset"),
    ],
    ids=str,
)
def test_ranks_share_the_cores_unless_the_user_says_otherwise(here, flags, env, shown):
    assert set(here.run(*flags, *show("OMP_NUM_THREADS", "MKL_NUM_THREADS"), env=env).lines) == {shown}


def test_the_default_size_is_the_usable_cores(here):
    assert len(here.run("echo").lines) == CORES
    assert len(here.command("taskset", "-c", min(os.sched_getaffinity(0)), "mpjrun", "echo").lines) == 1


def test_ranks_are_bound_only_on_request(here):
    cpus = sorted(os.sched_getaffinity(0))
    source = "import os; print(os.environ['MPJ_RANK'], sorted(os.sched_getaffinity(0)))"
    assert here.python(2, source).lines == [f"{rank} {cpus}" for rank in range(2)]
    bound = here.python(3, source, "--bind-to", "hwthread").lines
    assert bound == [f"{rank} [{cpus[rank % len(cpus)]}]" for rank in range(3)]


def test_many_ranks_fit_under_a_low_descriptor_limit_which_they_keep(here):
    result = here.command("sh", "-c", "ulimit -Sn 64; mpjrun --output-dir logs -n 100 sh -c 'ulimit -Sn'")
    assert result.lines == ["64"] * 100


def test_a_hard_descriptor_limit_is_named(here):
    assert "ulimit -Hn" in here.command("sh", "-c", "ulimit -n 64; mpjrun -n 100 true").refusal(125)


def test_other_programs_get_default_signals_and_the_users_extra_descriptors(here):
    result = here.command(
        "bash", "-c", "mpjrun -n 1 grep -h -e SigBlk -e SigIgn -e extra /proc/self/status <(echo extra)"
    )
    blocked, ignored, extra = result.lines
    assert [int(line.split()[1], 16) % 2**31 for line in (blocked, ignored)] == [0, 0]  # 32 and 33 are libc's
    assert extra == "extra"
