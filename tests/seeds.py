import pytest


def each_seed(count):
    """Runs a test for each `seed`. Beyond the first quarter they only repeat it, so they are slow."""
    marked = (pytest.param(n, marks=[pytest.mark.slow] * (n >= max(1, count // 4))) for n in range(count))
    return pytest.mark.parametrize("seed", list(marked))
