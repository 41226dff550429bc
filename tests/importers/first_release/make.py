"""Made `ledger.tar.gz`: run it with the first release on the path. The archive is never to be made again."""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

from ledger import Ledger
from ledger.importers import import_file

ASK, ANSWER = {"role": "user", "content": "Is room 4 free?"}, {"role": "assistant", "content": "It is taken."}
USES = [{"type": "tool_use", "id": each, "name": each, "input": {}} for each in ("rooms", "keys")]
RESULTS = [{"type": "tool_result", "tool_use_id": each, "content": "none"} for each in ("rooms", "keys")]
FILES = {
    "plain": [ASK, ANSWER],
    "mixed": [ASK, {"role": "assistant", "content": USES}, {"role": "user", "content": [*RESULTS, "Go on"]}, ANSWER],
    "gemini": [{"role": "user", "parts": [{"text": "Hello"}]}, {"role": "model", "parts": [{"text": "Hi"}]}],
    "items": [ASK, {"type": "function_call", "call_id": "c", "name": "rooms", "arguments": "{}"}, ANSWER],
    "roles": [ASK, ANSWER, {"role": "environment", "content": "Over"}, {"role": "narrator", "content": "The end"}],
    "response": {"instructions": "Be brief", "messages": [ASK], "response": {"choices": [{"message": ANSWER}]}},
    "system": {"system": [{"text": "Be brief"}], "model": "m", "messages": [ASK, ANSWER]},
    "sessions": [{**message, "session_id": session} for session in "ab" for message in (ASK, ANSWER)],
    "stop": [ASK, ANSWER, {"role": "assistant", "content": "TERMINATE", "timestamp": "2024-05-06T07:08:09Z"}],
    "decimal": [ASK, {**ANSWER, "price": "DECIMAL"}],
    "several": [{"messages": [ASK], "response": {"choices": [{"message": ANSWER}]}}, {"messages": [ASK, ANSWER]}],
    "other/mixed": [ASK, {"role": "assistant", "content": USES}, {"role": "user", "content": RESULTS}, ANSWER],
    "events": [{"kind": "evidence", "run": "r", "name": "e", "agent": "a", "content": {"price": "DECIMAL"}}],
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder, runs = Path(scratch), {}
        with Ledger.create(folder / "ledger", origin="example.com/first") as ledger:
            for name, value in FILES.items():
                path = folder / "files" / f"{name}.json"
                path.parent.mkdir(exist_ok=True)
                path.write_text(json.dumps(value).replace('"DECIMAL"', "12345678901234567.89"))
                runs[name] = import_file(ledger, path).runs
        (folder / "runs.json").write_text(json.dumps(runs))
        with tarfile.open(sys.argv[1], "w:gz") as archive:
            archive.add(folder, ".", filter=lambda member: member.replace(uname="", gname="", deep=False))
