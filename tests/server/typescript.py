"""Generates a TypeScript client from /openapi.json, compiles it and records a decision. Run it with `make typescript`.

It needs Node and npm's registry, so it stays outside CI.
"""

import subprocess
import tempfile
from pathlib import Path

from ledger import Ledger, verify_proof
from tests.server.helpers import EVERYTHING, serving

PACKAGES = ["typescript@5", "@types/node@20", "openapi-typescript@7", "openapi-fetch@0.17"]

PROGRAM = """
import createClient from "openapi-fetch";
import type { components, paths } from "./ledger.js";

type Event = components["schemas"]["Event"];
const [baseUrl, token] = process.argv.slice(2);
const client = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${token}` } });
const by = { run: "loan", agent: "analyst" };

const { data, error } = await client.POST("/v1/events", {
  body: [
    { kind: "evidence", ...by, name: "score", content: { score: 612 }, source: "bureau", metadata: { tries: 1 } },
    { kind: "decision", ...by, name: "verdict", content: "Decline", evidence: ["score"], outcome: true },
    { kind: "seal", run: "loan" },
  ],
});
if (error) throw new Error(error.error);
process.stdout.write(data.records[1].receipt!);

export const refused: Event[] = [
  // @ts-expect-error no such kind
  { kind: "verdict", ...by, name: "d", content: "" },
  // @ts-expect-error no content
  { kind: "decision", ...by, name: "d" },
  // @ts-expect-error a field of another kind
  { kind: "evidence", ...by, name: "e", content: "", outcome: true },
  // @ts-expect-error not a number
  { kind: "step", ...by, name: "s", content: "", confidence: "high" },
];
"""


def main(folder):
    def run(*command):
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout

    (folder / "package.json").write_text('{"type": "module"}')
    (folder / "record.ts").write_text(PROGRAM)
    run("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", *PACKAGES)
    with Ledger.create(folder / "audit") as ledger, serving(ledger, folder) as site:
        token = site.token(**EVERYTHING)
        (folder / "openapi.json").write_bytes(site.get("/openapi.json", token).body)
        run("npx", "openapi-typescript", "openapi.json", "-o", "ledger.ts")
        subprocess.run(["npx", "tsc", "--strict", "--module", "nodenext", "record.ts"], cwd=folder, check=True)
        receipt = run("node", "record.js", site.url, token)
        decision = site.audit().get("verdict", run="loan")
        assert verify_proof(receipt, key=site.key).get("verdict", run="loan").id == decision.id
        assert (decision.content, decision.linked("evidence")[0].content) == ("Decline", {"score": 612})
    print("The generated client compiled, and recorded a decision whose receipt verifies.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
