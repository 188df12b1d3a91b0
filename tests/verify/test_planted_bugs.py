"""Every planted bug is found by each fault that should show it, and no right twin is blamed."""

import pytest

from bus.verify.faults import FAULTS
from tests.verify.planted import CASES, build


@pytest.mark.parametrize(("name", "fault"), [(name, each) for name in CASES for each in CASES[name][1]])
def test_the_bug_is_found(verify, name, fault):
    with pytest.raises(AssertionError, match=rf'(?s)ended wrongly.*replay="{fault}:'):
        verify(*build(name, bug=True), without=[each for each in FAULTS if each != fault])


@pytest.mark.parametrize("name", CASES)
def test_its_twin_passes(verify, name):
    report = verify(*build(name, bug=False))
    assert (report.findings, report.failing) == ([], [])
    assert report.played == report.possible > 0


def test_each_single_fault_shows_some_bug():
    assert {each for _, faults in CASES.values() for each in faults} == set(FAULTS) - {
        "crash-and-stay-down",
        "crash-before",
    }
