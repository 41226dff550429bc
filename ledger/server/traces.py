"""OTLP/HTTP traces, as protobuf or JSON."""

from __future__ import annotations

from typing import Any

import msgspec
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceRequest,
)
from starlette.exceptions import HTTPException
from starlette.responses import Response

from ledger.importers import import_otlp
from ledger.records.handle import Handle
from ledger.records.kinds.run import Continuation
from ledger.server.access import check_allowed
from ledger.server.endpoint import Call, Endpoint
from ledger.server.values import embedded_values
from ledger.wire import JSON

PROTOBUF = "application/x-protobuf"


def _record(call: Call) -> None:
    if call.media_type == JSON:
        request = call.parse(dict[str, Any])
    else:
        request = MessageToDict(call.parse_protobuf(ExportTraceServiceRequest))
    call.charge(embedded_values(call.body))

    def vet(handles: list[Handle]) -> None:
        # A continuation is the importer's own doing, for a span that comes after the seal.
        check_allowed(call.grant, [each.draft for each in handles if type(each.draft) is not Continuation])

    import_otlp(call.ledger, request, vet=vet)


async def export_traces(call: Call) -> Response:
    """Record spans (OTLP/HTTP), all or none. Each trace is a run, named by its id, and stays open."""
    if call.media_type not in (JSON, PROTOBUF):
        raise HTTPException(415, f"send {PROTOBUF} or {JSON}, and say which in Content-Type")
    await call.in_thread(lambda: _record(call))
    return Response(b"{}" if call.media_type == JSON else b"", media_type=call.media_type)


def _status(media_type: str, reason: str) -> tuple[bytes, str]:
    """OTLP's errors are a google.rpc.Status, encoded as the request was."""
    if media_type != PROTOBUF:
        return msgspec.json.encode({"error": reason, "message": reason}), JSON
    # Both messages have their text in field 2, which spares a package.
    return ExportTracePartialSuccess(error_message=reason).SerializeToString(), PROTOBUF


_OTLP = {PROTOBUF: None, JSON: dict[str, Any]}

ENDPOINTS = [Endpoint("POST", "/v1/traces", "contribute", export_traces, _OTLP, takes=_OTLP, explain=_status)]
