"""What a release's reactor or dry run has dealt with stays so when the upgrade renames or arms it."""

import pytest

from bus.sandbox import wait_until
from tests.upgrade.site import KEEPER, signed_in


@pytest.mark.parametrize("release", ["ccaecf3"], indirect=True)
@pytest.mark.parametrize("was_dry", [False, True])
def test_only_the_event_that_nobody_has_dealt_with_is_handled(site, tmp_path, was_dry):
    def send(name):
        site.command(site.new, "emit", "test.ping", "--data", f'{{"name": "{name}"}}')

    bridge = site.start_bridge(site.old)
    old = site._start(site.old, ["run", KEEPER, *["--dry-run"] * was_dry], signed_in("reactor"))
    site.add("object")
    site.handled("object")
    send("early")
    site.handled("early", "heard")
    old.stop()
    bridge.stop()
    site.upgrade_nats()
    site.start_bridge(site.new)
    send("missed")

    renamed = tmp_path / "keeper.py"
    renamed.write_text(
        KEEPER.read_text().replace("def hear(", "def listen(").replace("def look(", "def see(")
    )
    site.spawn("run", renamed, env=signed_in("reactor"))
    site.handled("missed", "heard")
    site.catch_up(site.new)
    wait_until(lambda: site.calls("object")[was_dry:], "the armed reactor's first look")
    assert [call["name"] for call in site.calls(phase="heard")] == ["early", "missed"]
    assert (len(site.calls("object")), site.refusals()) == (1 + was_dry, [])
