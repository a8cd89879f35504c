"""What torchrun's users expect: its variables, a share of the GPUs, and restarts."""

import pytest


def test_ranks_can_meet_where_the_variables_say(anywhere):
    source = """
        import os, socket, time
        env = os.environ
        where = env["MASTER_ADDR"], int(env["MASTER_PORT"])
        assert [env[name] for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")] == [
            env["MPJ_" + name] for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")
        ]
        if env["RANK"] == "0":
            server = socket.create_server(where)
            print(sorted(server.accept()[0].recv(1).decode() for _ in range(3)))
        while env["RANK"] != "0":
            try:
                socket.create_connection(where).send(env["RANK"].encode())
                break
            except ConnectionRefusedError:
                time.sleep(0.02)
        """
    assert anywhere.python(4, source, "--torch-env").lines == ["['1', '2', '3']"]


@pytest.mark.parametrize(
    ("flags", "env", "shown"),
    [
        ([], {"MASTER_ADDR": "localhost", "MASTER_PORT": "29400"}, "localhost:29400"),
        (["-x", "MASTER_PORT=29401"], {"MASTER_ADDR": "", "MASTER_PORT": "29400"}, "127.0.0.1:29401"),
    ],
)
def test_the_users_meeting_place_wins(here, flags, env, shown):
    result = here.run("--torch-env", *flags, "-n", 2, "sh", "-c", "echo $MASTER_ADDR:$MASTER_PORT", env=env)
    assert result.lines == [shown] * 2


def test_a_port_that_is_no_number_is_refused(here):
    assert "MASTER_PORT must be a whole" in here.run("--torch-env", "true", env={"MASTER_PORT": "x"}).refusal(2)


def test_a_nested_job_meets_elsewhere(here):
    script = "echo $MASTER_PORT; mpjrun --torch-env -n 1 printenv MASTER_PORT"
    outer, inner = here.run("--torch-env", "-n", 1, "sh", "-c", script, env={"MASTER_PORT": "80"}).out.split()
    assert outer == "80" != inner


def test_ranks_know_their_role_and_the_restarts(here):
    restarts = "$TORCHELASTIC_RESTART_COUNT/$TORCHELASTIC_MAX_RESTARTS"
    show = f"$ROLE_NAME $ROLE_RANK/$ROLE_WORLD_SIZE $GROUP_WORLD_SIZE {restarts}"
    script = f"[ $MPJ_ATTEMPT = 1 ] && [ $TORCHELASTIC_RUN_ID = $MPJ_JOB_ID ] && echo {show}"
    result = here.run("--torch-env", "--restarts", 3, "-n", 2, "sh", "-c", script)
    assert (result.status, sorted(result.out.splitlines())) == (0, ["default 0/2 1 1/3", "default 1/2 1 1/3"])


def test_gpus_are_divided_and_a_shortage_is_refused(here):
    words = ["-gpus-per-proc", 2, "sh", "-c", "echo $MPJ_RANK $CUDA_VISIBLE_DEVICES"]
    env = {"CUDA_VISIBLE_DEVICES": "4, 5,GPU-a,7,8"}
    assert here.run("-n", 2, *words, env=env).lines == ["0 4,5", "1 GPU-a,7"]
    assert "needs 6 GPUs for 3 ranks, and 5 can be seen" in here.run("-n", 3, *words, env=env).refusal(2)


@pytest.mark.slow
def test_a_failed_job_runs_again_until_it_succeeds(anywhere):
    source = """
        import os
        from mpi4py import MPI
        attempt = MPI.COMM_WORLD.allreduce(int(os.environ["MPJ_ATTEMPT"])) // 2
        if MPI.COMM_WORLD.rank:
            print(attempt)
            os._exit(3) if attempt < 2 else None
        """
    result = anywhere.python(2, source, "--restarts", 5)
    assert (result.status, result.out) == (0, "0\n1\n2\n")
    assert result.verdict == "mpjrun: starting again: restart 2 of 5"


def test_restarts_run_out_and_each_reads_the_whole_input(here):
    with (here.dir / here.write("input", "text\n")).open() as input:
        result = here.run("--restarts", 1, "--output-dir", "out", "-n", 1, "sh", "-c", "cat; exit 4", stdin=input)
    assert (result.status, result.out) == (4, "text\ntext\n")
    assert (here.dir / "out/rank-0.out").read_text() == "text\ntext\n"


@pytest.mark.parametrize(("words", "status"), [(["--timeout", 0.5, "sleep", 600], 124), (["./absent"], 127)])
def test_what_would_only_happen_again_is_not_restarted(here, words, status):
    result = here.run("--restarts", 3, "-n", 1, *words)
    assert (result.status, "starting again" in result.err) == (status, False)


def test_an_interrupted_job_is_not_restarted(here):
    job = here.start("--restarts", 3, "-n", 1, "sh", "-c", "echo up; sleep 600")
    job.read_until("up")
    job.terminate()
    assert job.finish()[:2] == (143, b"up\n")
