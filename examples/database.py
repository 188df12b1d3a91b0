"""A Database is an account in an outside system, here an SQLite file, and a Secret with its password."""

import base64
import contextlib
import hashlib
import secrets
import sqlite3
from pathlib import Path

from pydantic import BaseModel, Field

from bus import Context, Event, Reactor, Settings


class DatabaseSettings(Settings):
    file: Path  # KUBEREACTOR_DATABASE_FILE. While it is missing, the system counts as down.


class Spec(BaseModel):
    megabytes: int = Field(100, gt=0, description="The account's quota.")


reactor = Reactor("database", settings=DatabaseSettings, report_failures=True)
reactor.defines("acme.dev/v1", "Database", spec=Spec)
reactor.owns("v1", "Secret")


def run(file: Path, mode: str, statement: str, *values: object) -> list[tuple]:
    """Blocks, like most client libraries. `ctx.call` gives it a thread."""
    if not file.exists():
        raise ConnectionError(f"cannot reach {file}")  # retried for as long as it takes
    with contextlib.closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode={mode}", uri=True)) as db, db:
        if mode == "rw":
            db.execute("CREATE TABLE IF NOT EXISTS accounts (id PRIMARY KEY, password_hash, megabytes)")
        elif not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'accounts'").fetchone():
            return []
        return db.execute(statement, values).fetchall()


def find(file: Path, uid: str) -> list[tuple]:
    return run(file, "ro", "SELECT * FROM accounts WHERE id = ?", uid)


def provision(file: Path, account: tuple) -> None:
    run(file, "rw", "INSERT OR REPLACE INTO accounts VALUES (?, ?, ?)", *account)


def drop(file: Path, uid: str) -> None:
    run(file, "rw", "DELETE FROM accounts WHERE id = ?", uid)


@reactor.on("acme.dev/v1", "Database", changes=["spec"])
async def reconcile(event: Event, ctx: Context[DatabaseSettings]) -> None:
    if not (database := await ctx.live()):
        return
    # The Secret is written first, so that a crash cannot leave an account whose password nobody has.
    found = await ctx.get("v1", "Secret", event.name, event.namespace) or {}
    password = base64.b64decode(found.get("data", {}).get("password", "")).decode() or secrets.token_urlsafe()
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": event.name}}
    await ctx.apply(secret | {"stringData": {"user": event.uid, "password": password}}, owner=database)

    account = (event.uid, hashlib.sha256(password.encode()).hexdigest(), database["spec"]["megabytes"])
    if await ctx.call("find the account", find, ctx.settings.file, event.uid, read_only=True) != [account]:
        await ctx.call("provision the account", provision, ctx.settings.file, account)
    await ctx.condition(database, "Ready", True, reason="Provisioned")


@reactor.finalizer("acme.dev/v1", "Database", name="acme.dev/account")
async def release(event: Event, ctx: Context[DatabaseSettings]) -> None:
    await ctx.call(
        "drop the account", drop, ctx.settings.file, event.uid, destructive="its Database was deleted"
    )
