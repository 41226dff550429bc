"""Imports events, chat transcripts and traces.

Names are imported on first use, so that a live adapter loads only the mapping.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Imported", "import_events", "import_file", "import_otlp"]
_HOMES = {"Imported": "summary", "import_events": "events", "import_file": "files", "import_otlp": "traces.intake"}

if TYPE_CHECKING:
    from ledger.importers.events import import_events
    from ledger.importers.files import import_file
    from ledger.importers.summary import Imported
    from ledger.importers.traces.intake import import_otlp
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
