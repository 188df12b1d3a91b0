from pathlib import Path

import pytest
import yaml

from reactors.validation import formats
from reactors.validation.rules import validate

BARE = (Path(__file__).parents[1] / "cases" / "check" / "envsubst-bare.yaml").read_text()


def test_a_bare_variable_is_an_unrendered_template_as_one_in_braces_is():
    findings = validate(yaml.safe_load(BARE))
    assert formats.TEMPLATE in [each.message for each in findings]
    braced = BARE.replace("$NODES", "${NODES}").replace("$IMAGE", "${IMAGE}").replace("$MEMORY", "${MEMORY}")
    assert findings == validate(yaml.safe_load(braced))


@pytest.mark.parametrize("text", ["$", "5$", "$1", "a$-b"])
def test_a_dollar_sign_without_a_name_is_no_template(text):
    assert not formats.is_template(text)
