"""A scan returns every message. Servers differ in how they end a batch, so also run this on a newer one."""

import pytest


@pytest.mark.parametrize(("count", "size"), [(1000, 1), (1020, 1), (3001, 1), (30, 900_000)])
def test_a_scan_is_whole_across_batches(rig, count, size):
    async def fill_and_scan(store):
        await store.ready()
        for n in range(count):
            await store.state.put(f"key{n}", b"x" * size)
        return {len([each async for each in store.state.scan()]) for _ in range(20 if size == 1 else 2)}

    assert rig.with_store(fill_and_scan) == {count}
