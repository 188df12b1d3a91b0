import base64
import hashlib

import pytest

from examples.database import reactor

DATABASE = {"apiVersion": "acme.dev/v1", "kind": "Database", "metadata": {"name": "shop"}}


@pytest.fixture
def accounts():
    return {}


@pytest.fixture
def world(harness, accounts):
    world = harness(reactor, settings={"file": "never-opened.db"})
    world.stub("find the account", lambda _, uid: [accounts[uid]] if uid in accounts else [])
    world.stub("provision the account", lambda _, account: accounts.update({account[0]: account}))
    world.stub("drop the account", lambda _, uid: accounts.pop(uid))
    return world


def test_the_finalizer_and_the_secret_come_before_the_account(world, accounts):
    assert [write.verb for write in world.deliver(DATABASE).writes] == ["update", "apply", "call", "status"]
    assert world.get("acme.dev/v1", "Database", "shop")["metadata"]["finalizers"] == ["acme.dev/account"]
    assert [megabytes for _, _, megabytes in accounts.values()] == [100]


def test_a_repeated_event_keeps_the_password(world):
    world.assert_idempotent(DATABASE)


def test_a_deleted_secret_gets_a_new_password_that_works(world, accounts):
    world.deliver(DATABASE)
    before = dict(accounts)
    world.deliver(world.get("v1", "Secret", "shop"), deleted=True)
    world.advance(0)
    assert world.get("v1", "Secret", "shop")
    assert accounts.keys() == before.keys() and accounts != before


def test_the_clean_up_outlasts_an_outage(world, accounts):
    world.deliver(DATABASE)
    world.stub("drop the account", ConnectionError("it is down"))
    assert world.deliver(DATABASE, deleted=True).outcome == "failed"
    world.advance(120)
    assert world.get("acme.dev/v1", "Database", "shop") and accounts
    world.stub("drop the account", lambda _, uid: accounts.pop(uid))
    world.advance(10)
    assert (world.get("acme.dev/v1", "Database", "shop"), world.get("v1", "Secret", "shop"), accounts) == (
        None,
        None,
        {},
    )


@pytest.mark.parametrize("is_deleted", [False, True])
def test_no_fault_leaks_an_account_or_loses_its_password(verify, is_deleted):
    def story(world):
        accounts = {}
        world.stub("find the account", lambda _, uid: [accounts[uid]] if uid in accounts else [])
        world.stub("provision the account", lambda _, account: accounts.update({account[0]: account}))
        world.stub("drop the account", lambda _, uid: accounts.pop(uid, None))
        world.deliver(DATABASE)
        world.deliver(DATABASE | {"spec": {"megabytes": 5}}, deleted=is_deleted)
        secret = world.get("v1", "Secret", "shop")
        hashes = [hashlib.sha256(base64.b64decode(secret["data"]["password"])).hexdigest()] if secret else []
        assert [account[1:] for account in accounts.values()] == [(each, 5) for each in hashes]
        assert bool(secret) != is_deleted

    verify(reactor, story, settings={"file": "never-opened.db"})
