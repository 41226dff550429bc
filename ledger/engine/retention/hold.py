"""Places and lifts legal holds."""

from ledger.engine.engine import Engine
from ledger.engine.retention.arguments import person
from ledger.lineage.reading import run_name
from ledger.recording.handle import Handle
from ledger.records.body import pack_body
from ledger.records.kinds.retention import Hold


def log_hold(engine: Engine, run: object, reason: str | None, by: str | None, *, release: bool) -> Handle:
    hold = Hold(run_name(run), release, v=1)
    engine.view().require_run(hold.of_run)
    handle = Handle.of_notice(hold, (), pack_body({"by": person(by), "reason": reason}))
    engine.commit([handle])
    return handle
