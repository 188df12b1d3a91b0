"""Keys of any name fit a line of the NATS protocol, and those of ordinary names never change."""

import pytest

from bus.model.keys import EventKey, ObjectKey, RecordKey, is_unshortened, object_key, token


@pytest.mark.parametrize("name", ["a", "system:a.b", "*", ">", "_", "~", "名" * 388, "x" * 3500])
def test_a_name_that_fits_comes_back_from_its_key(name):
    key = RecordKey("reactor", "route", object_key("team", name, "uid"))
    assert RecordKey.parse(str(key)) == key
    assert EventKey.parse(str(EventKey("watch", key.tail))).tail == key.tail
    assert ObjectKey.parse(key.tail) == ("team", name, "uid")
    assert not is_unshortened(key.tail)


@pytest.mark.parametrize(
    "name", ["名" * 389, "名" * 460, "x" * 3501, "x" * 4200, "\U0001f600" * 100_000], ids=len
)
def test_a_longer_one_is_shortened_and_stays_distinct(name):
    assert len(token(name)) < 800
    assert token(name) != token(name + "x")
    assert ObjectKey.parse(object_key(None, name, "uid")).name.startswith(name[:60] + "~")
