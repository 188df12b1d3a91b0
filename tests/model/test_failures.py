import pytest

from bus.model.failures import pattern, place


@pytest.mark.parametrize(
    "cause",
    [
        "cannot reach {name} in {namespace}",
        "the Service {name}-headless has no address",
        'pods "{other}" is forbidden: User "x" cannot patch resource "pods" in the namespace "{other}"',
        "ConfigMap {namespace}/{other} is annotated kubereactor/ignore",
        "timed out after {n}.5s at 2026-0{n}-01T10:0{n}:00Z on 10.0.0.{n}:80",
        "request {n}f3c9a2e-1b7d-4c55-9e01-aa34bc0d11ef failed on web-{n}d9f-xk{n}zq",
    ],
)
def test_causes_that_differ_only_in_particulars_have_one_pattern(cause):
    def of(name, namespace, other, n):
        return pattern(cause.format(name=name, namespace=namespace, other=other, n=n), (name, namespace))

    assert of("blog", "team-a", "one", 1) == of("shop.example", "prod", "two", 7)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("KeyError: 'spec'", "KeyError: 'status'"),
        ('cannot patch resource "pods"', 'cannot patch resource "services"'),
        ("the blogger is away", "the shopper is away"),
    ],
)
def test_other_differences_stay(one, other):
    assert pattern(one, ["blog"]) != pattern(other, ["shop"])


def test_the_place_is_the_innermost_function_of_the_user_whatever_its_line():
    traceback = """Traceback (most recent call last):
  File "/venv/bus/attempt/run.py", line 9, in run
  File "/app/site.py", line {}, in reconcile
  File "/venv/bus/kube/client.py", line 3, in patch
"""
    assert place(traceback.format(10)) == place(traceback.format(99)) == "reconcile in site.py"
    assert place("") == ""
