"""`check` as CI runs it: on folders, and with the formats that CI systems read."""

import json
import os
import re
import shlex
from pathlib import Path
from urllib.parse import unquote

import pytest
import typer
import yaml
from typer.testing import CliRunner

from reactors.validation import command
from reactors.validation.rules import RULES
from tests.validation.jobs import job, role

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases" / "check"
GOOD = yaml.safe_dump(job(Worker=role()), sort_keys=False)
BAD = GOOD.replace("tensorflow", "tensorlow")
BROKEN = f"{GOOD}a: b: c\n"
TEMPLATE = f"{GOOD}{{{{- end }}}}\n"


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(command.check)

    def run(*arguments, files=None):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    return run


def checked(result):
    return [entry["file"] for entry in json.loads(result.stdout)]


@pytest.mark.parametrize(
    ("case", "code", "says"),
    [
        ("helm-chart", 0, "2 files skipped (1 in a chart's templates, 1 naming none of our kinds)"),
        ("kustomize", 0, "1 valid, 0 invalid, 0 skipped; 2 files skipped (1 listed as a kustomize patch"),
        ("unrelated", 0, "0 valid, 0 invalid, 0 skipped; 4 files skipped (4 naming none of our kinds)"),
        ("helm-chart/templates", 0, "1 file skipped"),
        ("helm-chart/templates/settings.yaml", 2, "unrendered template"),
        ("kustomize/more-workers.yaml", 1, "1 invalid"),
        ("unrelated/duplicate-key.yaml", 2, "duplicate key"),
        ("unrelated/tsconfig.json", 2, ":2: JSON has no comments"),
        ("comment-on-first-line.json", 2, ":1: JSON has no comments"),
        ("envsubst-bare.yaml", 1, "replicas: holds an unrendered template"),
        ("wrapped-in-experiment.yaml", 1, "Experiment sweep"),
        ("", 2, "1 valid, 2 invalid, 0 skipped, 1 unreadable; 8 files skipped"),
    ],
)
def test_case(check, case, code, says):
    result = check(CASES / case)
    assert result.exit_code == code
    assert says in result.output


@pytest.mark.parametrize(("api_version", "kind"), RULES)
def test_a_broken_file_of_any_kind_with_rules_is_unreadable(check, api_version, kind):
    assert check(".", files={"a.yaml": f"apiVersion: {api_version}\nkind: {kind}\n\ta: 1"}).exit_code == 2


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (BROKEN.encode("utf-16"), 2),
        (f"# café\n{GOOD}".encode("latin-1"), 2),
        (GOOD.replace("kind: ", "kind "), 2),
        (GOOD.replace("kubeflow.org/v1", "{{ .api }}"), 2),
        (json.dumps(job(Worker=role()))[:-1], 2),
        (f"{GOOD}---\nkind: ConfigMap\na: b: c\n", 2),
        (GOOD.replace("TFJob", "TFJb"), 1),
        (BROKEN.replace("kubeflow.org", "other.test"), 0),
        ("about: a TFJob\na: b: c\n", 0),
        (b"\x89PNG\x00\xff", 0),
        (b"[" + b"1," * 2**23, 0),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_file_counts_if_it_names_one_of_our_kinds_or_holds_one(check, text, code):
    assert check(".", files={"a.yaml": text}).exit_code == code


def test_a_link_to_nothing_is_reported_and_a_pipe_is_not_waited_for(check):
    os.mkfifo("pipe.yaml")
    Path("link.yaml").symlink_to("absent")
    result = check(".")
    assert (result.exit_code, result.stderr) == (
        2,
        "link.yaml:1: cannot read the file: No such file or directory\n",
    )
    assert check(".", "--exclude", "link.yaml").exit_code == 0


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("chart/templates/deep/job.yaml", TEMPLATE, 0),
        ("chart/templates/job.yaml", GOOD.replace("name: train", 'name: "{{ .Release.Name }}"'), 0),
        ("chart/templates/job.yaml", BAD, 1),
        ("chart/examples/job.yaml", TEMPLATE, 2),
        ("other/templates/job.yaml", TEMPLATE, 2),
    ],
    ids=lambda value: str(value)[:30],
)
def test_only_what_helm_renders_is_a_chart_template(check, name, text, code):
    assert check(".", files={"chart/Chart.yaml": "name: chart", name: text}).exit_code == code


@pytest.mark.parametrize(
    ("name", "kustomization", "code"),
    [
        ("kustomization.yaml", {"patches": [{"path": "./sub/../sub/p.yaml"}]}, 0),
        ("kustomization.yml", {"patchesStrategicMerge": ["a: 1\nb: 2\n", "sub/p.yaml"]}, 0),
        ("Kustomization", {"patchesJson6902": [{"path": "sub/p.yaml"}]}, 0),
        ("kustomization.yaml", {"resources": ["sub/p.yaml"], "patches": [{"path": "p.yaml"}]}, 1),
        ("kustomization.yaml", {"patches": [None, 7, {"path": []}, {"path": "\0"}, {"path": "x" * 5000}]}, 1),
        ("kustomization.yaml", {"patches": "sub/p.yaml"}, 1),
        ("settings.yaml", {"patches": [{"path": "sub/p.yaml"}]}, 1),
    ],
)
@pytest.mark.parametrize("given", [["."], ["overlay/sub"], ["--lenient", "overlay/sub/p.yaml"]])
def test_only_what_a_kustomization_lists_is_a_patch(check, name, kustomization, code, given):
    files = {f"overlay/{name}": json.dumps(kustomization), "overlay/sub/p.yaml": BAD}
    assert check(*given, files=files).exit_code == code


TREE = ["repo/a.yaml", "repo/docs/old/b.json", "repo/tests/c.yaml", "repo/tests/old/d.yaml"]


@pytest.mark.parametrize(
    ("patterns", "left"),
    [
        (["tests"], "ab"),
        (["old/"], "ac"),
        (["*.json", "a.yaml"], "cd"),
        (["tests/old"], "abc"),
        (["./repo/tests/*.yaml"], "abd"),
        (["**/old/*.yaml"], "abc"),
        (["repo/**/a.yaml"], "bcd"),
        (["test*.yaml", "old/d.yaml", "repo", "", "[", "TESTS"], "abcd"),
    ],
)
@pytest.mark.parametrize("is_absolute", [False, True])
def test_exclude(check, tmp_path, patterns, left, is_absolute):
    folder = tmp_path / "repo" if is_absolute else "repo"
    options = [f"--exclude={pattern}" for pattern in patterns]
    result = check(folder, "-o", "json", *options, files=dict.fromkeys(TREE, GOOD))
    assert "".join(Path(file).stem for file in checked(result)) == left
    assert (f"({4 - len(left)} excluded)" in result.stderr) == (len(left) < 4)


def test_a_named_file_is_excluded_only_if_lenient_and_must_exist_even_then(check):
    assert check("a.yaml", "--exclude", "a.yaml", files={"a.yaml": BAD}).exit_code == 1
    assert check("a.yaml", "--exclude", "a.yaml", "--lenient").exit_code == 0
    assert check("absent.yaml", "--lenient").exit_code == 2


def test_the_pre_commit_hook_passes_what_a_folder_would_and_fails_an_invalid_job(check):
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    program, name, *options = shlex.split(hook["entry"])
    files = [path for path in CASES.glob("*/**/*") if re.search(hook["files"], str(path))]
    assert (program, name, len(files)) == ("kubereactor", "check", 9)
    assert check(*options, *files).exit_code == 0
    assert check(*options, *files, "a.yaml", files={"a.yaml": BAD}).exit_code == 1


def test_sarif_has_what_code_scanning_needs(check, tmp_path):
    files = {"a b/é#.yaml": BAD, "broken.yaml": BROKEN, "doubt.yaml": f"{GOOD}  cleanPodPolicy: All\n"}
    result = check(tmp_path, "-o", "sarif", files=files)
    log = json.loads(result.stdout)
    [run] = log["runs"]
    rules = {rule["id"]: rule for rule in run["tool"]["driver"]["rules"]}

    def summary(each):
        [place] = [location["physicalLocation"] for location in each["locations"]]
        assert all(
            rules[each["ruleId"]][key]["text"] for key in ("shortDescription", "fullDescription", "help")
        )
        return each["ruleId"], each["level"], place["artifactLocation"]["uri"], place["region"]["startLine"]

    last = len(GOOD.splitlines()) + 1
    assert (result.exit_code, log["version"]) == (2, "2.1.0")
    assert list(map(summary, run["results"])) == [
        ("unreadable-input", "error", "broken.yaml", last),
        ("doubtful-manifest", "warning", "doubt.yaml", last),
        (
            "invalid-manifest",
            "error",
            "a%20b/%C3%A9%23.yaml",
            BAD.splitlines().index("          containers:") + 1,
        ),
    ]


def test_sarif_of_a_clean_repository_has_an_empty_list_which_closes_old_alerts(check):
    result = check(".", "-o", "sarif", files={"a.yaml": GOOD})
    assert (result.exit_code, json.loads(result.stdout)["runs"][0]["results"]) == (0, [])


def test_in_sarif_a_line_has_one_result_and_a_name_is_neither_link_nor_placeholder(check):
    text = json.dumps(job(name="[a](b){0}", Worker=role("other")))
    [result] = json.loads(check("a.json", "-o", "sarif", files={"a.json": text}).stdout)["runs"][0]["results"]
    lines = result["message"]["text"].splitlines()
    assert len(lines) > 1 and all(line.startswith("TFJob [a] (b){{0}}: ") for line in lines)


def test_an_annotation_names_level_file_and_line(check):
    files = {"sub/a.yaml": f"{GOOD}  cleanPodPolicy: All\n", "sub/b.yaml": BROKEN}
    result = check("./sub/a.yaml", "sub/b.yaml", "-o", "github", files=files)
    line = len(GOOD.splitlines()) + 1
    warning, error, summary = result.stdout.splitlines()
    assert warning.startswith(f"::warning file=sub/a.yaml,line={line}::sub/a.yaml:{line}: TFJob train: spec.")
    assert error.startswith(f"::error file=sub/b.yaml,line={line}::sub/b.yaml:{line}: invalid YAML")
    assert (summary, result.exit_code, result.stderr) == (
        "1 valid, 0 invalid, 0 skipped, 1 unreadable",
        2,
        "",
    )


def test_users_text_stays_text_in_annotations(check):
    name = "a,line=9::%0A\n::notice::b.yaml"
    objects = [job(name="x\r\n::notice::%0A", Worker=role()), {"kind": "##[notice]\n::notice::"}]
    *annotations, summary = check(".", "-o", "github", files={name: json.dumps(objects)}).output.splitlines()
    [(file, message)] = [
        re.fullmatch(r"::error file=([^,:]*),line=1::(.*)", line).groups() for line in annotations
    ]
    assert unquote(file) == name
    assert r"TFJob x\r\n::notice::%0A: " in unquote(message)
    assert summary.startswith("0 valid") and "##[" not in summary
