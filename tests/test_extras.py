import subprocess
import sys

import pytest

USES = {
    "langchain": ("langchain_core", "import ledger.integrations.langchain"),
    "openai-agents": ("agents", "import ledger.integrations.openai_agents"),
    "otel": ("opentelemetry", "import ledger.integrations.otel"),
    "pkcs11": ("pkcs11", "from ledger.engine.keys.signers import load_signer; load_signer('pkcs11:', 'it')"),
    "postgres": ("psycopg", "from ledger import Ledger; Ledger.open('postgresql:///audit', readonly=True)"),
    "server": ("starlette", "from ledger.cli import run; sys.exit(run(['serve', 'audit']))"),
    "time": ("rfc3161_client", "import ledger.verify.timestamps"),
}


@pytest.mark.parametrize("extra", USES)
def test_a_missing_extra_is_named(extra):
    module, use = USES[extra]
    program = f"import sys; sys.modules[{module!r}] = None; {use}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert done.returncode and done.stderr.endswith(f"pip install 'lineage-ledger[{extra}]'\n")
