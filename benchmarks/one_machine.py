"""mpjrun beside Hydra on one machine. A ratio above 1 means that mpjrun is faster."""

import sys

from measure import HYDRA, MPJRUN, PROGRAMS, in_turn, output_of, report


def both(ranks, program, *args):
    words = ["-n", ranks, sys.executable, PROGRAMS / program, *args]
    return [MPJRUN, *words], [HYDRA, *words]


def start_up():
    report("numpy + Allreduce, 4 ranks", in_turn(*both(4, "allreduce.py"), 21), 1.3)
    report("numpy + Allreduce, 16 ranks", in_turn(*both(16, "allreduce.py"), 9), 2)
    report("numpy + scipy.linalg + pandas, 16 ranks", in_turn(*both(16, "science.py"), 5), 4)


def overhead():
    true = [MPJRUN, "-n", 1, "true"]
    imports = [sys.executable, "-c", "import click, asyncio"]
    report("-n 1 true; the peer only imports click and asyncio", in_turn(true, imports, 31), 1 / 1.5)
    report("-n 1 true", in_turn(true, [HYDRA, *true[1:]], 11), None)


def messages():
    def printed(command):
        return float(output_of(command))

    report("latency: 8 bytes, one way", in_turn(*both(2, "ping_pong.py", 8, 2000), 21, printed), 0.97, "us")
    report("bandwidth: 4 MiB, one way", in_turn(*both(2, "ping_pong.py", 4 << 20, 5), 21, printed), 0.97, "us")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["start_up", "overhead", "messages"]:
        globals()[name]()
