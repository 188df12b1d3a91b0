"""An installation that runs a release's code and today's, seen only through commands and the call log."""

import json
import subprocess
import sys
import time
import tomllib
from pathlib import Path

from bus.sandbox import KUBEREACTOR, Process, clean_environment, wait_until
from tests.rig import KIND, Rig

KEEPER = Path(__file__).with_name("keeper.py")
ROOT = Path(__file__).parents[2]
USERS = ("bridge", "reactor", "tester", "gateway", "operator")


def users_of(checkout):
    users = (checkout / "deploy/core/nats/users.conf").read_text()
    return "".join(f"{user.upper()}_PASSWORD: {user}-password\n" for user in USERS if user in users) + users


def signed_in(user):
    return {"NATS_USER": user, "NATS_PASSWORD": f"{user}-password"}


def command_of(release):
    script = tomllib.loads((release / "pyproject.toml").read_text())["project"]["scripts"]["kubereactor"]
    module, function = script.split(":")
    program = f"import sys, {module}; sys.exit({module}.{function}())"
    return ("env", f"PYTHONPATH={release}", sys.executable, "-P", "-c", program)


class Site(Rig):
    """Methods take `code`, which is `site.old` or `site.new`."""

    def __init__(self, box, server, directory, release):
        super().__init__(box, server, directory)
        self.release = release
        self.old, self.new = command_of(release), KUBEREACTOR
        self.prefix = "kubereactor"
        self.env |= signed_in("operator") | {"KUBEREACTOR_PREFIX": self.prefix, "KUBEREACTOR_RETRY": "1"}

    def _start(self, code, args, env):
        log = self.directory / f"{'old' if code is self.old else 'new'}-{args[0]}-{len(self.processes)}.log"
        self.processes.append(process := Process([*code, *args], log, self.env | env))
        return process.start()

    def start_bridge(self, code):
        return self._start(code, ["bridge"], signed_in("bridge"))

    def start_replica(self, code, name="keeper"):
        return self._start(code, ["run", KEEPER], signed_in("reactor") | {"PROBE_NAME": name})

    def upgrade_nats(self):
        """Restarts it with today's users, as an upgrade of the install does."""
        self.nats.stop()
        config = self.nats.config_file
        config.write_text(config.read_text().replace(users_of(self.release), users_of(ROOT)))
        self.nats.start()

    def add(self, name, reactor="keeper", **spec):
        return self.create(name, {"for": reactor}, **spec)

    def ran_old_code(self, call):
        return Path(call["code"]).is_relative_to(self.release)

    def command(self, code, *args, exit_codes=(0,)):
        env = clean_environment(self.env)
        done = subprocess.run([*code, *args], env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode in exit_codes, done.stderr
        return done.stdout

    def why(self, code, name):
        return json.loads(self.command(code, "why", KIND, f"{self.namespace}/{name}", "-o", "json"))

    def dead(self, code):
        return json.loads(self.command(code, "dead", "list", "-o", "json"))

    def keeper(self, code):
        """Its entry in `status`."""
        status = json.loads(self.command(code, "status", "-o", "json", exit_codes=(0, 1)))
        return next(each for each in status["reactors"] if each["name"] == "keeper")

    def catch_up(self, code):
        self.add(name := f"marker-{time.time_ns()}")
        self.handled(name)
        wait_until(lambda: not self.keeper(code)["backlog"], "the backlog to end", 60)

    def refusals(self):
        """Except of the subject on which only a release's replicas listen."""
        lines = self.nats.output().splitlines()
        return [line for line in lines if "Violation" in line and "kubereactor.fresh." not in line]
