"""Made `ledger.tar.gz`: run it with the first release on the path. The archive is never to be made again."""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

from ledger import Ledger
from ledger.importers import import_file
from tests.importers.helpers import chat, request, said, span

ASK = [said("user", "Is room 4 free?")]
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": '{"fare": 12345678901234567.89}'}
NODE = {"openinference.span.kind": "CHAIN", "metadata": {"langgraph_node": "span"}, "output.value": "No"}
TRACES = {
    "plain": [span(2, 1, chat(ASK, "No")), span(3, 1, TOOL), span(1)],
    "named": [span(2, 1, chat(ASK, "No")), span(1, None, {"ledger.run": "stay", "ledger.subjects": "guest-1"})],
    "cut": [span(1, None, chat(json.dumps(ASK)[:-9], "No"))],
    "vercel": [span(1, None, {"ai.operationId": "ai.generateText.doGenerate", "ai.response.text": "No"})],
    "graph": [span(3, 2, chat(ASK, "Yes")), span(2, 1, NODE), span(1)],
    "rootless": [span(2, 1, chat(ASK, "No"))],
    "logs": [span(1, None, {"gen_ai.operation.name": "chat"})],
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with Ledger.create(folder / "ledger", origin="example.com/first") as ledger:
            for number, (name, spans) in enumerate(TRACES.items(), 1):
                saved = [request(*({**each, "traceId": f"{number:032x}"} for each in spans))]
                if name == "logs":
                    record = {"traceId": f"{number:032x}", "spanId": "1", "eventName": "gen_ai.user.message"}
                    saved += [
                        {"resourceLogs": [{"scopeLogs": [{"logRecords": [{**record, "body": {"stringValue": "Hi"}}]}]}]}
                    ]
                (folder / f"{name}.json").write_text(json.dumps(saved))
                import_file(ledger, folder / f"{name}.json")
        with tarfile.open(sys.argv[1], "w:gz") as archive:
            archive.add(folder, ".", filter=lambda member: member.replace(uname="", gname="", deep=False))
