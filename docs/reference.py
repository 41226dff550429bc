"""`python docs/reference.py FOLDER`: builds the API reference from the docstrings, with pdoc."""

import sys
from importlib import import_module
from pathlib import Path

import pdoc

PACKAGES = ["ledger", "ledger.importers"]
ADAPTERS = [f"ledger.integrations.{name}" for name in ("functions", "langchain", "openai_agents", "otel")]

for package in map(import_module, PACKAGES):
    for name in package.__all__:
        public = vars(package)[name] = getattr(package, name)  # it is imported on first use, which pdoc does not do
        # pdoc leaves out what comes from a base class that has no page, such as a ledger's questions.
        for base in getattr(public, "__mro__", ())[1:]:
            for member, value in vars(base).items():
                if base.__module__.startswith("ledger.") and member[0] != "_" and member not in vars(public):
                    setattr(public, member, value)

pdoc.render.configure(docformat="google", show_source=False)
pdoc.pdoc(*PACKAGES, *ADAPTERS, "ledger.server.witness", "ledger.server.monitor", output_directory=Path(sys.argv[1]))
