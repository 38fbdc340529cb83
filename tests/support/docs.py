"""The examples in docs/, so that tests can run them as written."""

import re

from tests.support.shared import ROOT


def examples(page, language="python"):
    text = (ROOT / "docs" / page).read_text()
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", text)
    return [code for kind, code in blocks if kind == language]
