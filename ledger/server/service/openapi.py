"""The OpenAPI description, made from the routes' declarations."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from ledger.server.service.endpoint import NEEDS, Endpoint
from ledger.server.service.event_schemas import component, event_schemas
from ledger.wire import JSON, Problem

_REFUSALS = {
    "400": "The request is wrong, and nothing was added.",
    "401": "The token is missing, unknown or revoked.",
    "403": "The token does not allow this.",
    "404": "What the request names does not exist.",
    "429": "The service is busy. Send the same request again.",
    "503": "The store failed. A write may have landed, so send the same request again.",
}
_WRITE_REFUSALS = {
    "409": "A name is taken by other data, or the run is sealed.",
    "413": "The request is too large.",
    "415": "The media type or the encoding is not read.",
    "422": "It cites a record that does not exist.",
}
_HEALTH = {
    "operationId": "get_health",
    "summary": "Tell whether the service can read its store.",
    "security": [],
    "responses": {"200": {"description": "It can."}, "503": {"description": "It cannot."}},
}


class _Schemas:
    def __init__(self) -> None:
        self.components = event_schemas()

    def of(self, shape: Any) -> dict[str, Any]:
        (schema,), components = msgspec.json.schema_components(
            [shape], schema_hook=lambda cls: component(cls.__name__), ref_template="#/components/schemas/{name}"
        )
        self.components.update(components)
        return schema

    def content(self, shapes: Mapping[str, Any]) -> dict[str, Any]:
        return {media: {} if shape is None else {"schema": self.of(shape)} for media, shape in shapes.items()}


def _operation(endpoint: Endpoint, schemas: _Schemas) -> dict[str, Any]:
    summary, _, rest = (inspect.getdoc(endpoint.handle) or "").partition("\n\n")
    parameters = [
        {"name": field.encode_name, "in": "query", "required": field.required, "schema": schemas.of(field.type)}
        for field in msgspec.structs.fields(endpoint.query)
        if field.name not in endpoint.query.PRIVATE
    ]
    if "{" in endpoint.path:
        parameters.append({"name": "file", "in": "path", "required": True, "schema": schemas.of(str)})
    refusals = _REFUSALS | (_WRITE_REFUSALS if endpoint.takes else {})
    operation = {
        "operationId": endpoint.handle.__name__,
        "summary": summary,
        "description": f"{rest} Needs {NEEDS[endpoint.access]}.".strip(),
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done.", "content": schemas.content(endpoint.gives)},
            **{status: {"$ref": f"#/components/responses/{status}"} for status in sorted(refusals)},
        },
    }
    if endpoint.takes:
        operation["requestBody"] = {"required": True, "content": schemas.content(endpoint.takes)}
    return operation


def describe_api(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    schemas = _Schemas()
    paths: dict[str, dict[str, Any]] = {"/health": {"get": _HEALTH}}
    for each in endpoints:
        paths.setdefault(each.path.replace(":path", ""), {})[each.method.lower()] = _operation(each, schemas)
    problem = schemas.content({JSON: Problem})
    return {
        "openapi": "3.1.0",
        "info": {"title": "lineage-ledger", "version": "1"},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas.components,
            "responses": {
                status: {"description": meaning, "content": problem}
                for status, meaning in (_REFUSALS | _WRITE_REFUSALS).items()
            },
        },
    }
