"""Find the program behind commands such as `env`, `nice` and `taskset`, which run the rest of their command line."""

import os
import re

# What each takes before its program, as a pattern over words that each end with a space. Options that change how the
# program is found, such as `env -C` and `env -i`, are left out.
_OWN_WORDS = {
    "env": r"((-u ?|--unset[ =])\S+ )*(-- )?([^\s=-][^\s=]*=\S* )*",
    "nice": r"(-n \S+ |--adjustment[ =]\S+ |-n?[+-]?\d+ )*(-- )?",
    "taskset": r"(-[ac]+ |--cpu-list |--all-tasks )*(-- )?\w\S* ",
    "numactl": r"(-[NCmip] ?\S+ |--(cpunodebind|physcpubind|membind|interleave|preferred)[ =]\S+ |-l |--localalloc )*",
    "ionice": r"(-[cn] ?\S+ |--class(data)?[ =]\S+ |-t )*",
    "chrt": r"(-[bfior] |--(batch|fifo|idle|other|rr) )*\d+ ",
    "stdbuf": r"(-[ioe] ?\S+ |--\w+=\S+ )*",
    "nohup": r"",
    "time": r"(-[apqv]+ |-[fo] \S+ |--\w+=\S+ |--verbose )*",
    "timeout": r"(-[ks] ?\S+ |--[\w-]+=\S+ |--foreground |--preserve-status )*\d\S* ",
}


def split(argv: list[str]) -> tuple[list[str], list[str]]:
    """The words of the known wrappers that `argv` begins with, and the rest."""
    count = 0
    while count < len(argv) and (pattern := _OWN_WORDS.get(os.path.basename(argv[count]))) is not None:
        own = re.match(pattern, "".join(re.sub(r"\s", "_", word) + " " for word in argv[count + 1 :]))
        if not own:
            break
        count += 1 + own[0].count(" ")
    return argv[:count], argv[count:]
