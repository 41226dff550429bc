"""A run as W3C PROV-JSON (https://www.w3.org/submissions/prov-json/). docs/exports.md has the mapping.

Each record is an entity named by its id. Each contribution also has the activity that made it, and its agent.
"""

from base64 import b64encode
from collections import defaultdict
from typing import Any
from urllib.parse import quote

import msgspec

from ledger.lineage.attribution.signed import Signatures
from ledger.lineage.queries import Queries, source_of
from ledger.lineage.reading import RunRef, run_name
from ledger.lineage.recorded import Recorded
from ledger.records.graph import RESTS_ON
from ledger.records.kinds.base import Contribution
from ledger.records.view import Entry

Attributes = dict[str, Any]

_VOCABULARY = "urn:lineage-ledger:terms:"
_MEMBERSHIPS = frozenset({"member", "subset"})


def to_prov(source: Queries, run: RunRef, *, withhold: bool = False) -> dict[str, Any]:
    """Return a run as W3C PROV-JSON. Records of other runs that it cites appear without text or links.

    Args:
        source: A ledger, or what a verification returned.
        run: The run.
        withhold: Leave all recorded text out.
    """
    return dict(_Document(source, run_name(run), withhold).sections)


def _name(qualified: str) -> Attributes:
    return {"$": qualified, "type": "xsd:QName"}


def _literal(value: Any) -> Any:
    """PROV-JSON gives lists and objects meanings of its own, so recorded data must never appear as one."""
    if isinstance(value, bytes):
        return {"$": b64encode(value).decode(), "type": "xsd:base64Binary"}
    if isinstance(value, str):
        return value
    return {"$": msgspec.json.encode(value).decode(), "type": "rdf:JSON"}


def _escaped(name: str) -> str:
    """Spell any name with the characters that PROV-N allows anywhere in a local name."""
    return quote(name, safe="").replace(".", "%2E").replace("~", "%7E").replace("-", "%2D")


class _Document:
    def __init__(self, source: Queries, run: str, withhold: bool) -> None:
        self._signatures = Signatures(source_of(source))
        self._view = view = source_of(source).view
        view.require_run(run)
        log = f"urn:lineage-ledger:log:{quote(view.origin, safe='')}:"
        prefixes = {name: f"{log}{name}:" for name in ("run", "record", "activity", "agent")}
        prefixes |= {"ledger": _VOCABULARY, "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#"}
        self.sections: defaultdict[str, dict[str, Any]] = defaultdict(dict, prefix=prefixes)
        collection = f"run:{_escaped(run)}"
        self.sections["entity"][collection] = {
            "prov:type": [_name("prov:Collection"), _name("ledger:run")],
            "prov:label": run,
            "ledger:sealed": view.seal(run) is not None,
            "ledger:whole": view.holds_whole(run),
        }
        if warnings := source.records(run=run).warnings:
            self.sections["entity"][collection]["ledger:warning"] = list(map(str, warnings))
        for entry in view.run_entries(run):
            entity = self._entity(entry)
            self._relate("hadMember", collection=collection, entity=entity)
            self.sections["entity"][entity] |= self._text(Recorded(view, entry), withhold)
            self._links(entry, entity)

    def _relate(self, relation: str, more: Attributes | None = None, **ends: str) -> None:
        section = self.sections[relation]
        section[f"_:{relation}{len(section)}"] = {f"prov:{role}": end for role, end in ends.items()} | (more or {})

    def _entity(self, entry: Entry) -> str:
        entity = f"record:{entry.id}"
        if entity not in self.sections["entity"]:
            found = Recorded(self._view, entry)
            types = [f"ledger:{found.kind}", *(["prov:Collection"] if found.kind == "set" else [])]
            attributes = {"run": found.run, "index": found.index, **found.fields}
            self.sections["entity"][entity] = {
                "prov:type": [_name(each) for each in types],
                "prov:label": found.name,
                **{f"ledger:{key}": value for key, value in attributes.items() if value is not None},
            }
            self._origin(found, entity)
        return entity

    def _origin(self, found: Recorded, entity: str) -> None:
        when = {"prov:time": found.time.isoformat()} if found.time else {}
        record = found.entry.record
        if not isinstance(record, Contribution):
            if when:
                self._relate("wasGeneratedBy", when, entity=entity)
            return
        activity = f"activity:{found.id}"
        self.sections["activity"][activity] = {"prov:label": f"recording {found.kind} {found.name}"}
        self._relate("wasGeneratedBy", when, entity=entity, activity=activity)
        if record.agent is not None:
            agent = f"agent:{_escaped(record.agent)}"
            about = self.sections["agent"].setdefault(agent, {"prov:label": record.agent, "prov:type": []})
            kind = _name("prov:Person" if record.actor == "human" else "prov:SoftwareAgent")
            if kind not in about["prov:type"]:
                about["prov:type"].append(kind)
            assurance = {"ledger:assurance": self._signatures.assurance(found.entry)}
            self._relate("wasAttributedTo", assurance, entity=entity, agent=agent)
            self._relate("wasAssociatedWith", activity=activity, agent=agent)

    @staticmethod
    def _text(found: Recorded, withhold: bool) -> Attributes:
        if found.body is None:
            return {}
        if found.body != "present" or withhold:
            return {"ledger:body": "withheld" if found.body == "present" else found.body}
        details = {f"ledger:detail_{_escaped(key)}": _literal(value) for key, value in found.details.items()}
        return {"ledger:body": "present", "prov:value": _literal(found.content), **details}

    def _links(self, entry: Entry, entity: str) -> None:
        """A set stays a collection: spelling out a growing context would make the document quadratic."""
        for link in entry.record.links:
            if not self._view.closed and self._view.find(link.run, link.name) is None:
                target = f"record:{link.id.hex()}"
                self.sections["entity"].setdefault(target, {"prov:label": link.name, "ledger:run": link.run})
            else:
                target = self._entity(self._view.target(link))
            relation = {"ledger:relation": link.relation}
            if link.relation in _MEMBERSHIPS:
                self._relate("hadMember", collection=entity, entity=target)
            elif link.relation in RESTS_ON:
                activity = f"activity:{entry.id}"
                self._relate("used", {"prov:role": link.relation}, activity=activity, entity=target)
                revision = {"prov:type": _name("prov:Revision")} if link.relation == "revises" else {}
                ends = {"generatedEntity": entity, "usedEntity": target, "activity": activity}
                self._relate("wasDerivedFrom", relation | revision, **ends)
            elif link.relation == "produced":
                self._relate("wasInfluencedBy", relation, influencee=target, influencer=entity)
            else:
                self._relate("wasInfluencedBy", relation, influencee=entity, influencer=target)
