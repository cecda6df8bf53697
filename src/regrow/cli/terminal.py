"""What the commands say to the user."""

from __future__ import annotations

import sys

from regrow.report import words
from regrow.rundir import redact


def tell(message: str) -> None:
    print(words.printable(redact(message)), file=sys.stderr)
