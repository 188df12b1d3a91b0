import signal

import pytest

from tests.admitting.test_on_real_servers import GUARD
from tests.dev.terminal import Terminal

BAD = "{apiVersion: guard.example/v1, kind: Gadget, metadata: {name: a}, spec: {word: bad}}"


@pytest.mark.slow
def test_a_manifest_is_refused_until_a_save_allows_it(tmp_path):
    files = {"guard.py": GUARD.read_text(), "a.yaml": BAD}
    with Terminal(
        "kubereactor dev guard.py -f a.yaml", tmp_path, {"KUBEREACTOR_PREFIX": "guard"}, files
    ) as dev:
        dev.expect("a.yaml:1: cannot apply Gadget a: .* denied the request: bad is no word for a new one")
        dev.edit("guard.py", '== "bad"', '== "worse"')
        dev.expect("applied Gadget a")
        dev.stop(signal.SIGINT)
