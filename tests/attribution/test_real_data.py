import json

from ledger import verify_proof
from ledger.importers import import_file

# The benchmark's label names another agent than the speaker of the labelled step.
MISLABELLED = {"Algorithm-Generated/14", "Hand-Crafted/20", "Hand-Crafted/22"}


def rounds(document):
    """Yield the editor, the text and the rejected edits of each revision of an IteraTeR document."""
    text = document["rev_depth_0"]["doc"]["before_revision"]
    yield "author", text, []
    for depth in sorted(key for key in document if key.startswith("rev_depth_"))[1:]:
        doc = document[depth]["doc"]
        if doc["before_revision"] != text:
            yield "study", doc["before_revision"], []
        yield "model", (text := doc["after_revision"]), []
        if "after_human_evaluation" in doc:
            rejected = [
                [edit["before"], edit["after"], edit["major_intent"], edit["type"]]
                for edit in doc["edit_actions"]
                if edit.get("accept_or_reject") == "Reject"
            ]
            yield "participant", (text := doc["after_human_evaluation"]), rejected


def test_every_round_of_real_revisions_comes_back_from_a_proof_alone(ledger, data):
    paths = sorted((data / "revisions").glob("*.json"))
    assert len(paths) == 10
    documents = {path.stem: json.loads(path.read_text()) for path in paths}
    run = ledger.run("revisions")
    for name, document in documents.items():
        (author, text, _), *edits = rounds(document)
        last = run.agent(author, actor="human").propose(text, name=name)
        for editor, text, rejected in edits:
            agent = run.agent(editor, actor="model" if editor == "model" else "human")
            last = agent.edit(last, text, action="correct" if rejected else "refine", rejected=rejected)
    run.seal()
    proofs, key = (
        {name: bytes(ledger.prove(name, run=run.name, history=True)) for name in documents},
        ledger.verifier_key,
    )
    assert ledger.attribution(run).verdict == "FULL_ATTRIBUTION"
    ledger.close()

    for name, document in documents.items():
        history = verify_proof(proofs[name], key).step_history(name, run="revisions")
        receipt = history.per_step_contribution_receipt
        acts = [receipt.proposal, *receipt.edits]
        recovered = [(act.agent, each.content, act.rejected) for act, each in zip(acts, history.revisions, strict=True)]
        assert recovered == list(rounds(document))
        assert {tuple(edit) for act in acts for edit in act.rejected} == set(
            map(tuple, document["rejected_edit_actions"])
        )
        assert "\n".join(line.text for line in history.lines()) == recovered[-1][1].removesuffix("\n")
        assert not any(other.encode() in proofs[name] for other in documents if other != name)


def test_quarantining_the_labelled_step_of_real_transcripts(ledger, data):
    paths = sorted((data / "transcripts").glob("*/*.json"))
    assert len(paths) == 92
    disagree, halted = set(), 0
    for path in paths:
        run, transcript = f"{path.parent.name}/{path.stem}", json.loads(path.read_text())
        import_file(ledger, path, name=run)
        speakers = [each.get("name") or each["role"].split(" (")[0] for each in transcript["history"]]
        number = int(transcript["mistake_step"])
        assert ledger.attribution(run)
        ledger.quarantine(f"m{number}", run=run, reason=transcript["mistake_reason"])

        # Each message answers those before it, and the outcome is the last in which an agent said something.
        said = [each["content"].strip() not in ("", "TERMINATE") for each in transcript["history"]]
        outcome = max(at for at, who in enumerate(speakers) if said[at] and who not in ("human", "Computer_terminal"))
        verified = verify_proof(ledger.prove(run=run, withhold=True), ledger.verifier_key)
        manifest = verified.attribution(run)
        assert manifest.proceed == ledger.attribution(run).proceed == (number > outcome), run
        reported = verified.blame(f"m{number}", run=run).records[-1]
        assert reported.agent.lower() == speakers[number].lower(), run
        assert (reported.assurance, reported.quarantined) == ("importer", True)
        if not manifest:
            halted += 1
            assert [(each.name, each.agent) for each in manifest.offences] == [(f"m{number}", reported.agent)]
            assert manifest.affected == [f"m{outcome}"]
        if reported.agent.lower() != transcript["mistake_agent"].lower():
            disagree.add(run)
        ledger.lift_quarantine(f"m{number}", run=run, reason="reviewed")
        assert ledger.attribution(run)
    assert disagree == MISLABELLED
    assert halted == 92
