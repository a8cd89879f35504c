"""The audit's comparison finds each kind of difference, and none in runs that could be mpiexec's."""

import pytest
from comparison import File, Run, differences


def runs(*rows):
    """A run for each row, such as "1 2", which has the ranks' values of one fact. None leaves the fact out."""
    return [Run(f"run {number}", {"x": row.split()} if row else {}, {}) for number, row in enumerate(rows)]


def outputs(*files):
    return [Run(f"run {number}", {}, {"out": File(*file)} if file else {}) for number, file in enumerate(files)]


def headings(found):
    return [paragraph.splitlines()[0] for paragraph in found]


@pytest.mark.parametrize(
    ("reference", "ours"),
    [
        pytest.param(["7 7", "7 7"], ["7 7", "7 7"], id="a setting"),
        pytest.param(["0 1", "0 1"], ["0 1", "0 1"], id="the rank"),
        pytest.param(["a b", "c d"], ["e f", "g h"], id="draws"),
        pytest.param(["a a", "b b"], ["c c", "d d"], id="a broadcast draw"),
        pytest.param(["a -", "b -"], ["c -", "d -"], id="a draw in one rank"),
    ],
)
def test_facts_that_behave_as_under_mpiexec_pass(reference, ours):
    assert differences(runs(*reference), runs(*ours)) == []


@pytest.mark.parametrize(
    ("reference", "ours", "fault"),
    [
        pytest.param(["a b", "c d"], ["e f", "g g"], "is equal in all ranks", id="one seed for all ranks"),
        pytest.param(["a b", "c d"], ["e f", "e f"], "repeats from run to run", id="one seed for all runs"),
        pytest.param(["a b", "c d"], ["e f", "g f"], "repeats from run to run", id="one seed in the last rank"),
        pytest.param(["a a", "b b"], ["c d"], "differs between ranks", id="ranks that should agree"),
        pytest.param(["7 7", "7 7"], ["7 7", "3 3"], "is not what it is under mpiexec", id="a stale setting"),
        pytest.param(["0 1", "0 1"], ["1 0"], "is not what it is under mpiexec", id="swapped ranks"),
        pytest.param(["7 7", "7 7"], [None], "is not what it is under mpiexec", id="a lost setting"),
        pytest.param(["a b", "c d"], [None], "is missing", id="a lost draw"),
        pytest.param([None, None], ["7 7"], "is not what it is under mpiexec", id="an extra fact"),
        pytest.param(["0 0", "0 1"], ["0 0"], "the probe is unsound", id="a coin flip"),
        pytest.param(["7 7", None], ["7 7"], "the probe is unsound", id="a fact that comes and goes"),
    ],
)
def test_a_fact_that_behaves_otherwise_is_found(reference, ours, fault):
    [heading] = headings(differences(runs(*reference), runs(*ours)))
    assert fault in heading


def test_a_draw_must_not_repeat_one_from_before_a_change_but_a_setting_may():
    [heading] = headings(differences(runs("a b", "c d"), runs("e f"), earlier=runs("e f")))
    assert "from before the change" in heading
    assert differences(runs("7 7", "7 7"), runs("7 7"), earlier=runs("7 7")) == []


@pytest.mark.parametrize(
    ("reference", "ours"),
    [
        pytest.param([(100, "a"), (100, "a")], [(100, "a"), (100, "a")], id="fixed"),
        pytest.param([(100, "a"), (100, "b")], [(100, "c"), (100, "d")], id="with an id"),
        pytest.param([(100, "a"), (102, "b")], [(97, "c"), (104, "d")], id="with draws as text"),
    ],
)
def test_files_that_behave_as_under_mpiexec_pass(reference, ours):
    assert differences(outputs(*reference), outputs(*ours)) == []


@pytest.mark.parametrize(
    ("reference", "ours", "fault"),
    [
        pytest.param([(100, "a"), (100, "a")], [(0, "b")], "is not what it is", id="empty"),
        pytest.param([(100, "a"), (100, "a")], [(100, "b")], "is not what it is", id="an unfinished header"),
        pytest.param([(100, "a"), (100, "b")], [(99, "c")], "has another size", id="short, with an id"),
        pytest.param([(100, "a"), (102, "b")], [(64, "c")], "has another size", id="short, with draws"),
        pytest.param([(100, "a"), (100, "b")], [(100, "c"), (100, "c")], "repeats", id="an old id"),
        pytest.param([(100, "a"), (100, "b")], [None], "is missing", id="missing"),
        pytest.param([None, None], [(100, "a")], "is not what it is", id="a journal that is left"),
        pytest.param([(100, "a"), None], [None], "the probe is unsound", id="a random name"),
    ],
)
def test_a_file_that_behaves_otherwise_is_found(reference, ours, fault):
    [heading] = headings(differences(outputs(*reference), outputs(*ours)))
    assert fault in heading


def test_a_difference_shows_the_fact_and_the_values_of_both_sides():
    reference = [Run(f"mpiexec {number}", {"width": ["7", "7"]}, {}) for number in (1, 2)]
    [paragraph] = differences(reference, [Run("warm", {"width": ["3", "3"]}, {})])
    assert paragraph.splitlines() == [
        "width is not what it is under mpiexec:",
        "  mpiexec 1  7 | 7",
        "  mpiexec 2  7 | 7",
        "  warm       3 | 3",
    ]
