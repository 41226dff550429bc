"""The JSON Schema of each kind of event. Which fields a kind has comes from the importer, so the two cannot differ."""

from typing import Any, get_args

from ledger.importers.events import EVENT_KINDS
from ledger.records.kinds.base import Actor
from ledger.records.kinds.reasoning import Action, Exemption

Schema = dict[str, Any]


class Event:
    """Stands for any event in a route's declaration."""


def component(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _one_or_more(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "array", "items": schema}]}


def _word(words: Any) -> Schema:
    return {"type": "string", "enum": list(get_args(words))}


def _object(properties: dict[str, Schema], required: list[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


_TEXT: Schema = {"type": "string"}
_ANY: Schema = {"description": "Text, or any JSON data."}
_FLAG: Schema = {"type": "boolean"}
_TEXTS = ("run", "name", "source", "reason", "identity", "act", "relationship", "thesis", "continues")
_FIELDS: dict[str, Schema] = {
    **dict.fromkeys(_TEXTS, _TEXT),
    **dict.fromkeys(("content", "note"), _ANY),
    **dict.fromkeys(("inferred", "outcome", "shown"), _FLAG),
    **dict.fromkeys(("trigger", "from", "to", "decision"), component("Reference")),
    **dict.fromkeys(
        ("derived_from", "evidence", "of", "responding_to", "members"), _one_or_more(component("Reference"))
    ),
    "agent": {"type": ["string", "null"], "description": "Null says that the contributor is unknown."},
    "actor": _word(Actor),
    "action": _word(Action),
    "exemption": _word(Exemption),
    "confidence": {"type": "number", "minimum": 0, "maximum": 1},
    "rejected": {"type": "array", "items": {}},
    "subjects": _one_or_more(_TEXT),
    "metadata": {"type": "object", "additionalProperties": True},
}


def event_schemas() -> dict[str, Schema]:
    """Return the components `Event`, `Reference`, and one for each kind, such as `DecisionEvent`."""
    names = {word: f"{word.capitalize()}Event" for word in EVENT_KINDS}
    schemas = {}
    for word, kind in EVENT_KINDS.items():
        fields = {field: _FIELDS[field] for field in sorted(kind.allowed - {"kind"})}
        schemas[names[word]] = _object({"kind": {"type": "string", "enum": [word]}, **fields}, sorted(kind.required))
    return schemas | {
        "Event": {
            "oneOf": [component(name) for name in names.values()],
            "discriminator": {
                "propertyName": "kind",
                "mapping": {word: component(name)["$ref"] for word, name in names.items()},
            },
        },
        "Reference": {
            "description": "An earlier record: its name or id in the same run, or its run and name.",
            "anyOf": [_TEXT, _object({"run": _TEXT, "name": _TEXT}, ["run", "name"])],
        },
    }
