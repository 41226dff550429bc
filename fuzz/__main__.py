"""`python -m fuzz TARGET [libFuzzer flags]` fuzzes one parser. `python -m fuzz` lists the targets."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ledger"]):
    from fuzz.mutation import mutate
    from fuzz.targets import TARGETS

    for late in ("lineage.text.trace", "lineage.text.rewrites", "verify.export.layout"):
        import_module(f"ledger.{late}")  # these load on first use, and would not be instrumented then


def main(name=None, *flags):
    if name not in TARGETS:
        print(*TARGETS)
        return 0 if name is None else 2
    work = Path(".fuzz", name)  # libFuzzer ends the process without unwinding, so nothing here could clean up
    (corpus := work / "corpus").mkdir(parents=True, exist_ok=True)
    seeds, check = TARGETS[name](Path(tempfile.mkdtemp(dir=work)))
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    defaults = ["-max_total_time=30", "-timeout=20", "-max_len=65536", f"-artifact_prefix={work}/"]
    inputs = [] if any(not flag.startswith("-") for flag in flags) else [str(corpus)]
    atheris.Setup(
        [sys.argv[0], *defaults, *flags, *inputs],
        check,
        custom_mutator=lambda data, most, seed: mutate(data, seed, lambda raw: atheris.Mutate(raw, most))[:most],
    )
    atheris.Fuzz()


sys.exit(main(*sys.argv[1:]))
