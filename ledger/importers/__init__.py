"""Files and spans in, drafts of records out.

Names are imported on first use, so that a live adapter loads only the mapping.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ledger.importers.events import draft_events as draft_events
    from ledger.importers.events import import_events as import_events
    from ledger.importers.files import import_file as import_file
    from ledger.importers.summary import Imported as Imported
    from ledger.importers.traces.intake import import_otlp as import_otlp

_HOMES = {
    "draft_events": "events",
    "import_events": "events",
    "import_file": "files",
    "import_otlp": "traces.intake",
    "Imported": "summary",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
