"""Flags, placement and bad input."""

import os
import re

import pytest

HOST = os.uname().nodename


def placed(here, *flags):
    result = here.run("--dry-run", *flags)
    assert (result.status, result.err) == (0, "")
    lines = [line.split("@") for line in result.out.splitlines()]
    assert [int(rank) for _, _, rank in lines] == list(range(len(lines)))
    return " ".join(host for host, _, _ in lines)


@pytest.mark.parametrize(
    ("flags", "hosts"),
    [
        ("-n2", f"{HOST} {HOST}"),
        ("--np=1 --oversubscribe --allow-run-as-root --use-hwthread-cpus -psl 131072", HOST),
        ("-ppn 2 -nn 1", f"{HOST} {HOST}"),
        ("-n 5 -hosts a,b", "a a a b b"),
        ("-H a,b", "a b"),
        ("-host a,b,A", "a a b"),
        ("-n 7 -hosts a:2,b:1", "a a b a a b a"),
        ("-n 5 -hosts a:3,b:1 --map-by node", "a b a a a"),
        ("-n 3 -hosts a,b --map-by node", "a b a"),
        ("-N 2 -hosts a,b,c -nn 2", "a a b b"),
        ("--map-by ppr:2:node -hosts a:9,b", "a a b b"),
        ("-hosts me@n[01-02,7]:1,[::1]:2,fe80::2", "n7 n01 n02 ::1 ::1 fe80::2"),
        ("-host a -n 1 x : -host b -n 2 y", "a b b"),
        ("-hosts a,b -n 1 x : -n 3 y", "a a b b"),
    ],
)
def test_ranks_are_placed(here, flags, hosts):
    assert placed(here, *flags.split()) == hosts


def test_a_host_file_is_read_as_users_save_it(here):
    here.write("hosts", "\ufeff# lab\r\n a  slots = 2 max_slots=2 # old\r\n\r\nB:1\r\nb".encode())
    assert placed(here, "-machinefile", "hosts", "-n", 7) == "a a B B B B B"


def test_a_file_of_sections_is_read_as_users_save_it(here):
    text = "\ufeff# two programs\r\n-genv K 'a b' -n 1 \\\r\n  printenv K # why\r\n\r\n-n 2 echo x#y 'é #'"
    here.write("job", text.encode())
    assert here.run("-l", "-configfile", "job").lines == ["[0] a b", "[1] x#y é #", "[2] x#y é #"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("mpjrun -n 2 --ti", "--timeout"),
        ("mpjrun --mode t", "thread"),
        ("mpjctl sta", "stacks"),
        ("mpjdaemon se", "serve"),
    ],
)
def test_completion(here, typed, offered):
    name, *words = typed.split()
    script = f'eval "$(_{name.upper()}_COMPLETE=bash_source {name})"; COMP_WORDS=({typed}); COMP_CWORD={len(words)}'
    result = here.command("bash", "-c", f'{script}; _{name}_completion {name}; echo "${{COMPREPLY[@]}}"')
    assert offered in result.out.split()


def test_help_and_version(here):
    screen = here.run("-h").out.splitlines()
    assert (len(screen) <= 24, max(map(len, screen)) <= 80) == (True, True)
    assert "--bind-to none|hwthread|core|socket|numa" in here.run("--help", "ranks").out
    short, whole = (
        set(re.findall(r"(?<= )--?[a-z][\w-]*", text)) for text in ("\n".join(screen), here.run("-h", "all").out)
    )
    assert {"--debug-rank", "--warm"} <= short - {"-m"} <= whole
    assert {"--bind-to", "-dev", "-dport", "-psl", "--mpj-args"} <= whole - short
    assert here.run("--version").lines[0].startswith("mpjrun 0.")


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("", 2, "no program to run"),
        ("-n 2 true :", 2, "no program on one side"),
        ("-n", 2, "-n needs N"),
        ("-n 0 true", 2, "-n: the count 0"),
        ("-np two true", 2, "-np: the count must be a whole number, not 'two'"),
        ("-n 1000001 true", 2, "limit of 1,000,000"),
        ("-nameserver x true", 2, "-nameserver is not a flag"),
        ("--hostfil x true", 2, "the nearest is -hostfile"),
        ("--timeout nan true", 2, "expected a number of seconds"),
        ("--bind-to gpu true", 2, "expected none, hwthread, core, socket, numa or a cache"),
        ("--map-by dist true", 2, "not 'dist'"),
        ("-n 2 --stdin 2 true", 2, "--stdin names rank 2"),
        ("-prepend-pattern %z true", 2, "%z means nothing"),
        ("-nn 2 true", 2, "only this machine"),
        ("-hosts -oProxyCommand=x true", 2, "not a host name"),
        ("-hosts n[1-99999999999] true", 2, "past the limit"),
        ("-f nowhere true", 2, "cannot read nowhere: No such file"),
        ("-f /dev/zero true", 2, "past the limit of 64 MiB"),
        ("-f bad true", 2, "bad:2: slots must be a whole number, not 'x'"),
        ("-f wide true", 2, "UTF-16"),
        ("-configfile bad", 127, "a: command not found"),
        ("-wdir nowhere true", 2, "nowhere does not exist"),
        ("--output-dir bad/logs true", 2, "cannot write"),
        ("--entry main true", 2, "is not one"),
        ("missing.py", 127, "missing.py: no such file"),
        ("python missing.py", 127, "missing.py: no such file"),
        ("missing.whl", 127, "cannot read missing.whl"),
        ("no-such-\x1b[2J", 127, "no-such-\\x1b[2J: command not found"),
        ("--python nothing -m app", 127, "nothing: command not found"),
        ("-m nothing", 127, "No module named nothing"),
        ("nothing:main", 127, "No module named 'nothing'"),
        ("os:nothing", 127, "has no attribute 'nothing'"),
        ("./bad", 126, "not executable"),
        ("/tmp", 126, "is a folder"),
        ("./dos", 126, "Windows line ends"),
        ("./garbage", 126, "Exec format error"),
    ],
)
def test_bad_input_gets_one_line(here, words, status, said):
    here.write("bad", "a\nb:x")
    here.write("wide", "a\n".encode("utf-16"))
    here.write("dos", b"#!/bin/sh\r\ntrue\r\n", executable=True)
    here.write("garbage", b"\0\1", executable=True)
    assert said in here.run(*words.split()).refusal(status)
