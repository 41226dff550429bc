"""Where the checks are, which tests may catch them, and the few that no test can."""

MODULES = [
    "verify/**/*.py",
    "api/verify_path.py",
    "verified/*.py",
    *(f"client/{name}.py" for name in ("calls", "history", "view", "writer")),
    *(f"server/{name}.py" for name in ("leaves", "monitor")),
    "tlog/*.py",
    "store/segment.py",
    *(f"records/{name}.py" for name in ("body", "codec", "names", "rules", "stretches", "view", "kinds/*")),
    *(f"records/{name}.py" for name in ("expansion", "outcomes", "refs")),
    *(f"lineage/{name}.py" for name in ("caveats", "dispute", "late_spans", "outcome", "source")),
    "lineage/preservation/*.py",
    *(f"lineage/attribution/{name}.py" for name in ("exemptions", "guard")),
]

# Functions in those modules that only a writer calls.
WRITERS = {"check_json", "pack_body", "prove_inclusion", "prove_consistency", "prove_subset", "sign_note", "cosign"}
WRITERS |= {"add_all", "_list_again", "_write", "_attempt"}

# Functions that answer where others raise. Each early return in them is a check, as is each side of an and/or.
JUDGES = {
    *(
        "text_fault",
        "_subset_fault",
        "verify_ed25519",
        "_libsodium_accepts",
        "_openssl_accepts",
        "Note.claims",
    ),
    *(
        "rules_out",
        "_starting_point",
        "AuditState.can_check",
        "_read_part",
        "Monitor.add_leaves",
        "Monitor._add",
        "Monitor._read",
        "late_spans",
        "Due._may_be_void",
        "needs_evidence",
        "Signers.follow_pins",
        "_signer",
        "is_prunable",
        "is_disputable",
        "dependence",
        "_flaw",
        "difference",
    ),
    *("Survey._state", "Survey._mark", "Survey._check_binding"),
    *("judge", "_conclude", "_decide", "_verdict", "_directive"),
    *("_is_signed", "overruled", "not_withdrawn", "_by_bare_name", "_after_statement", "Source.warnings", "_is_about"),
}

# Functions that look as if they refuse, but return an answer or a generator. Calling one is no check.
NEVER_RAISE = {
    "verify_ed25519",
    "_libsodium_accepts",
    "_openssl_accepts",
    "_check_binding",
    "take",
    "check_chunks",
    "add",
    "_write",
    "_open_earlier",
    "_open_statements",
    "_send",
}

# How the statements begin that note damage or a fault, warn, or say what was not shown.
NOTES = (
    r"\w+\.fail\(|(self\.)?(damage|lost|erased|flaws|refusals|warnings)\.append\("
    r"|yield (Caveat\(|\(False, )"
)

# The other tests are slow, or need a database, a browser or a framework.
TESTS = [
    *(f"tests/{name}" for name in ("anchors", "argument", "attribution", "cli", "export", "format", "monitor")),
    *(f"tests/{name}" for name in ("recording", "records", "retention", "tlog", "verify")),
    *("tests/importers/test_late_spans.py", "tests/store/test_folder.py", "tests/text/test_copies.py"),
    *(f"tests/server/test_{name}.py" for name in ("client", "faults", "wrong_answers")),
]

# By a check's name, why no input reaches it.
EXCUSED = {
    "lineage/late_spans.py late_spans: test proved.record": "it gives a value, and tests nothing",
    "verify/audit/workers.py checked_chunks: test would_wait()": "it only chooses the process that checks a chunk",
    "verify/audit/workers.py _work: call check_chunk(source, span, int(line))": (
        "it runs in a fresh interpreter, which has no switches; the same call in `checked_chunks` is tried"
    ),
    "records/rules.py check_place: test is_vacant": "it saves asking the view again",
    "client/writer.py _completed: call decode_canonical(leaf)": "its refusal is turned into None just below",
    "verify/proof.py _check_receipt: call verified.require_witnessed(entry.index)": (
        "a receipt has one checkpoint, so a quorum covers all of it, or it was refused before"
    ),
    "verify/export/read.py verify_export: test trust.earlier_audit": "it only saves checking the same files twice",
    "verified/claims.py first_line: test (audited := checked.trust.earlier_audit)": "no restart comes without one",
    "verified/claims.py _after_statement: test checked.monitored": "only a monitor vouches",
    "lineage/dispute.py _by_bare_name: test not digest and path_to(own.index)": (
        "it saves a walk, after which the same record would be returned"
    ),
    "records/expansion.py member_ids_of: call walk.descend(others, base.sets.has)": "the whole count is checked next",
    "verify/slots.py Index.path: call prove_subset(numbers, count, note)": "the next call has the same arguments",
    "server/leaves.py Leaves.__init__: call open_private(path)": "it opens a file, and checks nothing",
    "server/monitor.py _Reading.vouch: call audit.account_for_bodies()": "a monitor has no bodies, so none can fail",
}
