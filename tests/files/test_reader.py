import io
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.files import Document, Problem, read_bytes, read_paths
from bus.files.reader import MAX_BYTES

TEXT = "kind: ConfigMap\nmetadata:\n  name: café\n"
VALUE = {"kind": "ConfigMap", "metadata": {"name": "café"}}


def read(text):
    return list(read_bytes(text.encode() if isinstance(text, str) else text, "f"))


def values(text):
    return [item.value if isinstance(item, Document) else str(item) for item in read(text)]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_encodings_and_line_ends_change_neither_value_nor_line(encoding, mark, newline):
    [document] = read((mark + TEXT.replace("\n", newline)).encode(encoding))
    assert (document.value, document.line_of("metadata.name")) == (VALUE, 3)


@pytest.mark.parametrize(
    "text",
    [
        f"---\n# nothing\n---\n{TEXT}--- # next\n{TEXT}...\n---\nnull\n---\n",
        f"%YAML 1.1\n---\n{TEXT}---\n\ufeff{TEXT}",
        json.dumps([VALUE, VALUE], indent="\t"),
        f"{json.dumps(VALUE)}\n{json.dumps(VALUE)}\n",
        f"{json.dumps(VALUE)}\n---\n{json.dumps(VALUE)}\n",
        yaml.safe_dump({"kind": "List", "items": [VALUE, {"kind": "List", "items": [VALUE]}]}),
    ],
)
def test_ways_to_hold_two_objects(text):
    assert values(text) == [VALUE, VALUE]


def test_items_of_a_typed_list_take_its_type():
    assert values("{apiVersion: v1, kind: PodList, items: [{}]}") == [{"apiVersion": "v1", "kind": "Pod"}]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("yes", True),
        ("n", False),
        ("'no'", "no"),
        ("0644", 420),
        ("08", 8),
        ("0x1F", 31),
        ("1_000", 1000),
        ("1e3", 1000),
        ("2.0", 2),
        ("0.5", 0.5),
        ("12:30", "12:30"),
        ("2024-01-01", "2024-01-01"),
        ("=", "="),
        ("!!str 1", "1"),
        ("!!binary aGk=", "hi"),
        ("~", None),
        ("9" * 5000, "9" * 5000),
        ("{1: a, on: b}", {"1": "a", "true": "b"}),
        ('"{{ workflow.name }}"', "{{ workflow.name }}"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_values_are_typed_as_kubectl_types_them(text, value):
    assert json.dumps(values(f"a: {text}")) == json.dumps([{"a": value}])


def test_anchors_merge_and_give_independent_copies():
    [value] = values("a: &a {x: [1], z: 1}\nb: &b {x: 2, w: 2}\nc:\n  <<: [*a, *b]\n  z: 3\n")
    assert value["c"] == {"x": [1], "w": 2, "z": 3}
    assert value["c"]["x"] is not value["a"]["x"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a: 1\nb: 2\na: 3\n", 3, "duplicate key 'a', first given on line 1"),
        ('{"a": 1,\n"a": 2}', 2, "duplicate key"),
        ('{"a": 1\n"b": 2}', 2, "invalid JSON"),
        ('{"a":\nNaN}', 2, "NaN"),
        ("a: 1\nb: {{ .Values.b }}\n", 2, "unrendered template"),
        ("a: 1\nb: {{ .Release.Name }}-job\n", 2, "unrendered template"),
        ("{{- if .Values.on }}\na: 1\n{{- end }}\n", 1, "unrendered template"),
        ("a:\n  b: 1\n  {{- toYaml .Values.c | nindent 2 }}\nd: 1\n", 3, "unrendered template"),
        ("a: 1\n{% if b %}\nb: 1\n", 2, "unrendered template"),
        ('a: "{{ fine }}"\n b: 1\n', 2, "invalid YAML"),
        ("a:\n\tb: 1\n", 2, "cannot start any token: '\\t'"),
        ("```yaml\na: 1\n```\n", 1, "cannot start any token: '`'"),
        ("a: 1\n$MORE\nb: 1\n", 2, "unrendered template"),
        ("a: 1\n$ref: b: c\n", 2, "invalid YAML"),
        (
            '{"a": 1,\n  b: [}',
            2,
            "invalid JSON: Expecting property name enclosed in double quotes at column 3",
        ),
        ('{\n  // note\n  "a": 1}', 2, "JSON has no comments"),
        ('// note\n\n// more\n[{"a": 1}]', 1, "JSON has no comments"),
        ('\n/* a\n note */ {"a": 1}', 2, "JSON has no comments"),
        ('[ // note\n{"a": 1}]', 1, "JSON has no comments"),
        ('{"a": 1,\n/* note */ "b": 2}', 2, "JSON has no comments"),
        ('{"a":\n1 // note\n}', 2, "JSON has no comments"),
        ('{"a": "//"}\n// note', 2, "JSON has no comments"),
        ("a: [1,\n", 1, "invalid YAML"),
        ("a: ééééé\nb: \x1b[0m\n", 2, "#x001b"),
        ("a: 1\nb:\xa01\nc: 1\n", 3, "no-break spaces"),
        (b"a: 1\nb: caf\xe9\n", 2, "save the file as UTF-8"),
        ("a: *b\n", 1, "anchor &b"),
        ("a: &a [*a]\n", 1, "anchor &a"),
        ("a: .inf\n", 1, "quotes"),
        ("<<: 1\n", 1, "merges a mapping"),
        ("\njust words\n", 2, "expected a manifest"),
        ("kind: List\nitems: 3\n", 2, "must be a list"),
        ("a: " + "[" * 100_000, 1, "levels deep"),
        ('{"a":' * 100_000, 1, "levels deep"),
        (CHAIN, 100, "levels deep"),
        (BOMB, 17, "aliases expand"),
        (b" " * (MAX_BYTES + 1), 1, "16 MiB"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_bad_input_names_line_and_cause(text, line, cause):
    [problem] = read(text)
    assert str(problem).startswith(f"f:{line}: ")
    assert cause in problem.cause


@pytest.mark.parametrize("key", ["//app", "/*", "/* a */ b"])
def test_a_yaml_key_may_look_like_a_comment(key):
    assert [each.value for each in read(f"{key}: 1\n")] == [{key: 1}]


def test_a_broken_document_does_not_hide_the_next():
    first, broken, last = read(f"{TEXT}---\na: b: c\n---\n{TEXT}")
    assert (first.line, broken.line, last.line) == (1, 5, 7)
    assert isinstance(broken, Problem)
    assert last.value == VALUE


@pytest.mark.parametrize(
    ("path", "line"),
    [("", 1), ("a[Chief].b[1].c", 5), ("a[Chief].b[7]", 3), ("a.x.y.z", 7), ("a[x.y].z", 7), ("a.absent", 1)],
)
def test_line_of_a_field_or_its_nearest_parent(path, line):
    [document] = read("a:\n  Chief:\n    b:\n    - 0\n    - c: 1\n  x.y:\n    z: 1\n")
    assert document.line_of(path) == line


def test_folders_stdin_and_missing_paths(tmp_path, monkeypatch):
    for name in ("b.YML", "sub/a.json", "notes.txt", ".git/c.yaml", "empty/d.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode("utf-16"))))
    assert [(type(item), item.source) for item in read_paths(["absent", ".", "empty", "-"])] == [
        (Problem, "absent"),
        (Document, "b.YML"),
        (Document, "sub/a.json"),
        (Problem, "empty"),
        (Document, "<stdin>"),
    ]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(JSON, st.booleans())
def test_any_json_reads_back(value, ascii_only):
    assert values(json.dumps({"a": value}, ensure_ascii=ascii_only, indent=1)) == [{"a": value}]


PIECES = [
    *"{}[]:,-?&*!|>'\"#%\t\n a1\\\x85\u2028",
    "<<",
    "---\n",
    ": ",
    "- ",
    '{"a"',
    "!!int ",
    "!%ff ",
    "\\ud800",
]


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.binary())
def test_any_input_gives_json_data_or_a_problem(text):
    for item in read(text):
        assert item.line >= 1
        assert isinstance(item, Problem) or json.loads(json.dumps(item.value, allow_nan=False)) == item.value
