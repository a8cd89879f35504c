"""Whether runs under mpjrun could have been runs under mpiexec. It does no I/O.

Two runs under mpiexec are the reference. They show which values are fixed, and which are new in each rank or run.
A fixed value must be ours too. A new one must be new under mpjrun as well.
"""

from typing import NamedTuple

ABSENT = "(absent)"
SIZE_MARGIN = 0.1  # for a file whose size varies under mpiexec


class File(NamedTuple):
    size: int
    digest: str


class Run(NamedTuple):
    label: str
    facts: dict  # each name's values as text: one for each rank, or one for the whole job
    files: dict  # a File for each name


def differences(reference, ours, earlier=()):
    """A paragraph for each fact or file that is wrong.

    `earlier` are our runs of other variants. They may have come from the same template, so a value that is new in each
    run must not be one of theirs either.
    """
    found = []
    runs = [*reference, *ours]
    for name in sorted({name for run in runs for name in run.facts}):
        width = max(len(run.facts.get(name, ())) for run in runs)
        rows = [_values(group, name, width) for group in (reference, ours, earlier)]
        fault = _fault_over_runs(*rows) or _fault_over_ranks(*rows[:2])
        if fault:
            shown = [(run.label, " | ".join(run.facts.get(name, [ABSENT]))) for run in runs]
            found.append(_paragraph(f"{name} {fault}", shown))
    for name in sorted({name for run in runs for name in run.files}):
        fault = _fault_of_file([run.files.get(name) for run in reference], [run.files.get(name) for run in ours])
        if fault:
            shown = [(run.label, run.files.get(name, ABSENT)) for run in runs]
            found.append(_paragraph(f"the file {name} {fault}", shown))
    return found


def _values(runs, name, width):
    return [run.facts.get(name, [ABSENT] * width) for run in runs]


def _fault_over_runs(reference, ours, earlier):
    for rank, (first, second) in enumerate(zip(*reference, strict=True)):
        values = [row[rank] for row in ours]
        if first == second:
            if set(values) != {first}:
                return "is not what it is under mpiexec"
        elif ABSENT in (first, second):
            return "is in only one run under mpiexec, so the probe is unsound"
        elif ABSENT in values:
            return "is missing"
        elif len(set(values)) < len(values):
            return "repeats from run to run, but not under mpiexec"
        elif any(row[rank] in values for row in earlier):
            return "repeats a value from before the change, but is new in each run under mpiexec"
    return None


def _fault_over_ranks(reference, ours):
    expected = {_all_equal(row) for row in reference}
    if len(expected) > 1:
        return "is equal in the ranks of only one run under mpiexec, so the probe is unsound"
    if {_all_equal(row) for row in ours} == expected:
        return None
    if True in expected:
        return "differs between ranks, but not under mpiexec"
    return "is equal in all ranks, but not under mpiexec"


def _all_equal(row):
    return len(set(row)) == 1


def _fault_of_file(reference, ours):
    first, second = reference
    if first == second:
        return None if set(ours) == {first} else "is not what it is under mpiexec"
    if None in reference:
        return "is in only one run under mpiexec, so the probe is unsound"
    if None in ours:
        return "is missing"
    # Contents that vary say nothing about a lost end, but the size does.
    smaller, larger = sorted(file.size for file in reference)
    margin = 0 if smaller == larger else SIZE_MARGIN * larger
    if not all(smaller - margin <= file.size <= larger + margin for file in ours):
        return "has another size than under mpiexec"
    if len(set(ours)) < len(ours):
        return "repeats from run to run, but not under mpiexec"
    return None


def _paragraph(heading, shown):
    return "\n".join([heading + ":", *(f"  {label:<10} {value}" for label, value in shown)])
