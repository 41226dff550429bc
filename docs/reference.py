"""`python docs/reference.py FOLDER`: builds the API reference from the docstrings, with pdoc."""

import sys
from importlib import import_module
from pathlib import Path

import pdoc

PACKAGES = ["ledger", "ledger.importers"]
ADAPTERS = [f"ledger.integrations.{name}" for name in ("functions", "langchain", "openai_agents", "otel")]
# What the calls return, and the adapters' base. Their pages show nothing else of their modules.
CLASSES = {
    "engine.anchors.anchor": ["Anchored", "Anchoring"],
    "engine.backup": ["Copied"],
    "engine.export": ["Exported"],
    "engine.keys.recovery": ["Recovered"],
    "engine.keys.rotation": ["Rotated"],
    "engine.retention.compress": ["Compressed"],
    "engine.retention.erase": ["ErasureReceipt"],
    "engine.seal": ["Sealed"],
    "engine.status": ["Status"],
    "integrations.recorder": ["LossError", "Recorder"],
    "lineage.argument.contradictions": ["Contradiction"],
    "lineage.argument.toulmin": ["Move"],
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
    "lineage.runs": ["RunSummary"],
    "lineage.text.trace": ["Occurrence", "Trace", "Value"],
}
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

pdoc.render.configure(docformat="google", show_source=False)
pdoc.pdoc(*PACKAGES, *ADAPTERS, "ledger.server.witness", "ledger.server.monitor", output_directory=Path(sys.argv[1]))
