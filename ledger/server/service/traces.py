"""OTLP/HTTP spans and log records, as protobuf or JSON."""

from __future__ import annotations

import logging
import threading
from base64 import b64decode
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceRequest,
)
from starlette.exceptions import HTTPException
from starlette.responses import Response

from ledger.api.ledger import Ledger, engine_of
from ledger.errors import InputError, LedgerError
from ledger.importers.traces.intake import import_otlp, intake_of
from ledger.mapping.json_text import decode_from, decode_quickly
from ledger.recording.handle import Handle
from ledger.records.kinds.base import Record
from ledger.records.kinds.run import Continuation, Seal
from ledger.server.service.access import check_allowed
from ledger.server.service.endpoint import Call, Endpoint
from ledger.server.service.values import embedded_values, json_values, protobuf_values
from ledger.wire import JSON

PROTOBUF = "application/x-protobuf"

_log = logging.getLogger("ledger")


def resume_traces(ledger: Ledger) -> None:
    """Look, in the background, for the spans that were left waiting when the service last stopped."""

    def resume() -> None:
        try:
            intake_of(engine_of(ledger)).resume()
        except LedgerError as error:
            if not engine_of(ledger).closed:
                _log.error("the spans that wait for their ancestors cannot be found: %s", error)

    threading.Thread(target=resume, name="ledger-resume", daemon=True).start()


async def settle_traces(call: Call, records: Iterable[Record]) -> None:
    """Map the spans that wait for the runs which these records seal."""
    for record in records:
        if type(record) is Seal:
            await call.share.in_thread(partial(intake_of(call.engine).before_seal, record.run))


def _from_json(call: Call) -> Any:
    """SDKs write NaN, and halves of an emoji where they cut a text. Neither may cost the batch."""
    call.share.charge(json_values(call.body))
    try:
        try:
            return decode_quickly(call.body)
        except ValueError:
            text = call.body.decode("utf-8-sig", "replace").strip()
            request, end = decode_from(text, 0)
            if end < len(text):
                raise
            return request
    except (ValueError, RecursionError) as error:
        raise InputError(f"the request is not well-formed: {error}") from None


@cache
def _with_unchecked_text(shape: Any) -> Any:
    """Return a message like `shape` in which an attribute's text is bytes, and so need not be UTF-8."""
    pool, added = descriptor_pool.DescriptorPool(), set()

    def add(file: Any) -> None:
        if file.name not in added:
            added.add(file.name)
            for dependency in file.dependencies:
                add(dependency)
            copy = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
            for field in (field for message in copy.message_type for field in message.field):
                if field.name == "string_value":
                    field.type = field.TYPE_BYTES
            pool.Add(copy)

    add(shape.DESCRIPTOR.file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(shape.DESCRIPTOR.full_name))


def _as_text(data: Any) -> Any:
    if isinstance(data, dict):
        if "stringValue" in data:
            return {"stringValue": b64decode(data["stringValue"]).decode(errors="replace")}
        return {name: _as_text(item) for name, item in data.items()}
    return [_as_text(item) for item in data] if isinstance(data, list) else data


def _from_protobuf(call: Call, shape: Any) -> Any:
    try:
        call.share.charge(protobuf_values(call.body, shape.DESCRIPTOR, call.share.max_values))
        try:
            return MessageToDict(shape.FromString(call.body))
        except DecodeError:  # an SDK that limits a text's length may cut through a letter
            return _as_text(MessageToDict(_with_unchecked_text(shape).FromString(call.body)))
    except (ValueError, DecodeError) as error:
        raise InputError(f"the request is not an OTLP export in protobuf: {error}") from None


async def _export(call: Call, shape: Any) -> Response:
    if call.media_type not in (JSON, PROTOBUF):
        raise HTTPException(415, f"send {PROTOBUF} or {JSON}, and say which in Content-Type")
    grant = call.grant

    def vet(handles: list[Handle]) -> None:
        # A continuation is the importer's own doing, for a span that comes after the seal.
        check_allowed(grant, [each.draft for each in handles if type(each.draft) is not Continuation])

    def record() -> None:
        request = _from_json(call) if call.media_type == JSON else _from_protobuf(call, shape)
        call.share.charge(embedded_values(call.body))
        if grant.import_as_anyone:
            import_otlp(call.ledger, request)
        else:
            names = [name for name in (*grant.agents, *grant.import_as) if name is not None]
            intake_of(call.engine).receive(request, vet=vet, may_name=names)

    await call.share.in_thread(record)
    return Response(b"{}" if call.media_type == JSON else b"", media_type=call.media_type)


async def export_traces(call: Call) -> Response:
    """Record spans (OTLP/HTTP), all or none. They are durable at once, and mapped when their trace is complete."""
    return await _export(call, ExportTraceServiceRequest)


async def export_logs(call: Call) -> Response:
    """Record the log records (OTLP/HTTP) that hold the content of model calls. Other log records are passed over."""
    return await _export(call, ExportLogsServiceRequest)


def _status(media_type: str, reason: str) -> tuple[bytes, str]:
    """OTLP's errors are a google.rpc.Status, encoded as the request was."""
    if media_type != PROTOBUF:
        return msgspec.json.encode({"error": reason, "message": reason}), JSON
    # Both messages have their text in field 2, which spares a package.
    return ExportTracePartialSuccess(error_message=reason).SerializeToString(), PROTOBUF


_OTLP = {PROTOBUF: None, JSON: dict[str, Any]}

ENDPOINTS = [
    Endpoint("POST", path, "contribute", export, _OTLP, takes=_OTLP, explain=_status)
    for path, export in (("/v1/traces", export_traces), ("/v1/logs", export_logs))
]
