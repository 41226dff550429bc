"""Prints the table: `python -m benchmarks [MODULE ...]`. Run it on an idle machine."""

import compileall
import importlib
import pkgutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent

# As installing does. Where Python may not write bytecode, each worker and command would compile the package anew.
compileall.compile_dir(HERE.parent / "ledger", quiet=2)

names = sys.argv[1:] or [module.name for module in pkgutil.iter_modules([str(HERE)]) if module.name != "__main__"]
print("| work | ours | against | ratio | target |\n|---|---|---|---|---|")
for name in names:
    rows = getattr(importlib.import_module(f"benchmarks.{name}"), "rows", None)
    if rows is not None:
        # Beside the checkout and not in the temporary folder, which may be in memory and would flatter every sync.
        with tempfile.TemporaryDirectory(prefix=".bench-", dir=HERE.parent) as folder:
            for row in rows(Path(folder)):
                print(f"| {row.work} | {row.ours} | {row.against} | {row.ratio:.2f}x | {row.verdict} |", flush=True)
