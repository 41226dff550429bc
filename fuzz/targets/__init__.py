"""Each target takes an empty folder, and returns valid inputs and a check that raises if an input shows a fault.

A check lets only the documented errors pass, and returns a true value if the input was accepted.
"""

from fuzz.targets import asking, formats, importing, serving  # noqa: F401
from fuzz.targets.support import TARGETS

__all__ = ["TARGETS"]
