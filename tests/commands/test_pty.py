"""--pty: an interactive shell on this machine, under a warm server, and through the queue and a daemon."""

import termios

import pytest
from support.sandbox import wait_until
from support.scheduling import Scheduler
from support.terminal import Terminal

SHELL = "--pty -x PS1='inner$((6*7))> ' bash --norc"
PROMPT = "inner42> "


def use_a_shell(here, flags=""):
    with Terminal(here) as terminal:

        def ask(command, answer):
            terminal.type(command)
            terminal.expect(f"(?s){answer}.*{PROMPT}")

        termios.tcsetwinsize(terminal.screen, (31, 97))
        before = termios.tcgetattr(terminal.screen)
        ask(f"{terminal.mpjrun} {flags} {SHELL}\n", "")
        assert b"job control" not in terminal.shell.seen
        ask("test -t 0 -a -t 1 -a -t 2 && stty size </dev/tty; echo n=$MPJ_SIZE\r", "31 97\r\nn=1\r\n")
        terminal.type("""sh -c 'trap "stty size; exit" WINCH; echo up$?; while sleep 0.01; do :; done'\r""")
        terminal.expect("up0")
        termios.tcsetwinsize(terminal.screen, (40, 120))
        terminal.expect(f"(?s)40 120.*{PROMPT}")
        terminal.type("sh -c 'echo up$?; exec tr a-z A-Z'\r")
        terminal.expect("up0")
        ask("\x1a", "Stopped")
        terminal.type("fg\nping\n")
        terminal.expect("PING")
        ask("\x03", "")
        ask("echo got $?\r", "got 130")
        terminal.type("exit 7\r")
        terminal.expect(r"(?s)mpjrun: rank 0 on \S+ exited with status 7\r\n.*ready> ")
        assert termios.tcgetattr(terminal.screen) == before


def test_a_shell_has_job_control_the_windows_size_and_ctrl_c(here):
    use_a_shell(here)


@pytest.mark.slow
def test_the_same_under_a_warm_server(here):
    use_a_shell(here, "--warm")
    assert here.command("mpjctl", "warm", "--stop").lines == ["stopped 1 warm server"]


@pytest.mark.slow
def test_the_same_through_the_queue_and_a_cancelled_shell_gives_the_terminal_back(here, shared_daemons):
    shared_daemons.attach(here)
    with Scheduler(here, shared_daemons) as queue:
        use_a_shell(here, "--queue")
        with Terminal(here) as terminal:
            before = termios.tcgetattr(terminal.screen)
            terminal.type(f"mpjrun --queue --grace 600 {SHELL}\n")
            terminal.expect(PROMPT)
            wait_until(lambda: termios.tcgetattr(terminal.screen) != before)
            queue.ctl("cancel", 2)
            terminal.expect("(?s)cancelled by.*ready> ")
            assert termios.tcgetattr(terminal.screen) == before


@pytest.mark.slow
def test_mpi_programs_in_the_shell_may_fail_and_piped_input_ends_it(here):
    here.write("app.py", "from mpi4py import MPI\nprint('size', MPI.COMM_WORLD.size)\n1 / 0")
    typed = b"python app.py\npython app.py\nmpjrun -n 2 python -c 'print(6 * 7)'\n"
    result = here.run("--pty", "bash", "--norc", input=typed)
    assert (result.status, result.err, result.out.count("size 1\r\n"), result.out.count("42\r\n")) == (0, "", 2, 2)


@pytest.mark.slow
def test_other_ranks_lines_start_at_the_margin(here):
    script = "test -t 0 && read x || printf 'a%sb\\n' $MPJ_RANK"
    with Terminal(here) as terminal:
        terminal.type(f"mpjrun --pty -n 2 sh {here.write('app.sh', script)}\n")
        terminal.expect("a1b\r\n")
        terminal.type("\r")
        terminal.expect("ready> ")
