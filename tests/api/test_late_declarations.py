"""What is declared after the start would never take effect, so it is an error."""

import pytest

SOURCE = """
from bus import Reactor

reactor = Reactor("late")

@reactor.on_emitted("early")
async def early(event, ctx): ...

@reactor.lifespan
async def start():
    @reactor.on_emitted("late")
    async def late(event, ctx): ...
    yield
"""


@pytest.mark.slow
def test_a_handler_that_is_declared_after_the_start_is_refused(stack, tmp_path):
    (tmp_path / "late.py").write_text(SOURCE)
    done = stack.cli("run", tmp_path / "late.py")
    assert done.returncode == 2
    assert "it has started, so this would never take effect: declare it at import" in done.stderr
