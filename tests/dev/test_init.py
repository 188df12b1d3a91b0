import subprocess
import sys

import pytest

from bus.dev import scaffold
from bus.model.errors import UserError
from bus.sandbox import KUBEREACTOR, clean_environment


def run(folder, *command):
    return subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True, text=True)


def test_the_test_of_each_name_passes_as_it_is_written(tmp_path):
    names = ["greeter", "my-app", "json", "test", "test-greeter", "class", "2fa", "bus", "yaml", "conftest"]
    written = [scaffold.write(name, tmp_path) for name in names]
    assert [each.reactor.name for each in written[:3]] == ["greeter.py", "my_app.py", "reactor_json.py"]
    done = run(tmp_path, sys.executable, "-m", "pytest")
    assert f"{2 * len(names)} passed" in done.stdout, done.stdout


@pytest.mark.parametrize("name", ["", "Greeter", "a_b", "../a", "a.py", "a" * 41, "bridge", "validation"])
def test_a_bad_name_is_refused(tmp_path, name):
    with pytest.raises(UserError, match=r"cannot name a reactor|would replace"):
        scaffold.write(name, tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("existing", ["greeter.py", "test_greeter.py", "greeter.yaml"])
def test_nothing_is_written_if_one_file_exists(tmp_path, existing):
    (tmp_path / existing).write_text("mine")
    done = run(tmp_path, *KUBEREACTOR, "init", "greeter")
    assert done.returncode == 2
    assert f"{existing}: it exists already" in done.stderr
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {existing: "mine"}
