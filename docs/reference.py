"""`python docs/reference.py FOLDER`: builds the API reference from the docstrings, with pdoc."""

import sys
from functools import wraps
from importlib import import_module
from inspect import iscoroutinefunction, isfunction, signature
from pathlib import Path
from typing import NewType

import pdoc

import ledger

PACKAGES = ["ledger", "ledger.importers"]
ADAPTERS = [f"ledger.integrations.{name}" for name in ("functions", "langchain", "openai_agents", "otel")]
# What the calls take and return, and the adapters' base. Their pages show nothing else of their modules.
CLASSES = {
    "api.awaitable": ["Opening"],
    "api.file_references": ["FileCheck", "FileReference"],
    "engine.anchors.anchor": ["Anchored", "Anchoring"],
    "engine.backup": ["Copied"],
    "engine.export": ["Exported"],
    "engine.keys.recovery": ["Recovered"],
    "engine.keys.rotation": ["Rotated"],
    "engine.retention.compress": ["Compressed"],
    "engine.retention.erase": ["ErasureReceipt"],
    "engine.seal": ["Sealed"],
    "engine.status": ["Status"],
    "integrations.recorder": ["Recorder"],
    "lineage.argument.contradictions": ["Contradiction"],
    "lineage.argument.first_claim": ["FirstClaim"],
    "lineage.argument.grounded": ["Grounded"],
    "lineage.argument.spans": ["LineageEdge", "SwarmSpan"],
    "lineage.argument.stats": ["Stats"],
    "lineage.argument.toulmin": ["Move", "Zoom"],
    "lineage.attribution.credit": ["Credit"],
    "lineage.attribution.guard": ["AttributionManifest"],
    "lineage.attribution.history": ["StepHistory"],
    "lineage.attribution.blame_impact": ["Blame", "Impact"],
    "lineage.attribution.receipts": ["ConfidenceReceipt", "ContributionReceipt", "EditLineage"],
    "lineage.caveats": ["Caveat", "Listing"],
    "lineage.dispute": ["Dispute"],
    "lineage.outcome": ["RunOutcome"],
    "lineage.preservation.attestation": ["Attestation"],
    "lineage.preservation.manifest": ["LineageManifest"],
    "lineage.reading": ["Criteria"],
    "lineage.runs": ["RunCriteria", "RunSummary"],
    "lineage.text.trace": ["Occurrence", "Trace", "Value"],
    "recording.batch": ["AsyncBatch", "Batch"],
    "report.page": ["Report"],
    "report.prov": ["to_prov"],
    "verify.times": ["IndependentTime", "Monitored", "Witnessed"],
    "verify.trust": ["TrustOptions"],
    "wire": ["ListedRun"],
}
# pdoc would spell these aliases out in every signature. Each is replaced before its users are imported.
for module, name in {"records.refs": "Ref", "verify.trust": "Keys", "lineage.reading": "RunRef"}.items():
    home = import_module(f"ledger.{module}")
    alias = NewType(name, vars(home)[name])
    alias.__module__, vars(home)[name] = home.__name__, alias
    home.__doc__ += f"\n\nA `{name}` is `{alias.__supertype__}`."
    CLASSES.setdefault(module, []).append(name)

for module, names in CLASSES.items():
    import_module(f"ledger.{module}").__all__ = names
    PACKAGES.append(f"ledger.{module}")

for package in map(import_module, PACKAGES):
    for name in package.__all__:
        public = vars(package)[name] = getattr(package, name)  # it is imported on first use, which pdoc does not do
        # pdoc leaves out what comes from a base class that has no page, such as a ledger's questions.
        for base in getattr(public, "__mro__", ())[1:]:
            for member, value in vars(base).items():
                if base.__module__.startswith("ledger.") and member[0] != "_" and member not in vars(public):
                    setattr(public, member, value)

# The ledger calls these on an adapter, and a program does not.
for member in ("before_close", "before_declaration", "before_seal"):
    getattr(import_module("ledger.integrations.recorder").Recorder, member).__doc__ = "@private"

# LangChain calls these, and they have its docstrings.
for member, value in vars(import_module("ledger.integrations.langchain").LedgerCallbackHandler).items():
    if member.startswith("on_") and isfunction(value):
        value.__doc__ = "@private"

# pdoc would show an awaitable call as the blocking one that it wraps, since it looks through one wrapper.
for twin in (ledger.AsyncLedger, ledger.AsyncClient):
    for member, value in list(vars(twin).items()):
        if iscoroutinefunction(value):
            setattr(twin, member, wraps(value)(lambda: None))
        elif isinstance(value, staticmethod) and not iscoroutinefunction(call := value.__func__):
            call.__signature__ = signature(call).replace(
                return_annotation=import_module("ledger.api.awaitable").Opening[twin]
            )

pdoc.render.configure(docformat="google", show_source=False)
pdoc.pdoc(*PACKAGES, *ADAPTERS, "ledger.server.witness", "ledger.server.monitor", output_directory=Path(sys.argv[1]))
