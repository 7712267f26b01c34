import re
from pathlib import Path

from pylayers import nn


def test_what_the_docs_call_missing_is_missing():
    page = (Path(__file__).parents[2] / "docs" / "bigdl.rst").read_text()
    missing, nearest = re.findall(r"``([A-Z]\w+)``", page), re.findall(r":class:`(\w+)`", page)
    assert missing and not [name for name in missing if hasattr(nn, name)]
    assert all(hasattr(nn, name) for name in nearest)
