"""The saver that the manual shows passes the suite, run as the manual says."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "custom-saver.md"

_blocks = re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.S | re.M)
_classes = {}
exec("\n".join(block for block in _blocks if "\nclass " in block), _classes)

TestFolderSaver = _classes["TestFolderSaver"]
