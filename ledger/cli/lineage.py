"""lineage and attest."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from ledger.cli.destinations import file_option
from ledger.cli.output import EXIT_NOT_VERIFIED, json_option, print_json, say, section
from ledger.cli.sources import open_ledger, source_argument, trust_options, verified_source
from ledger.errors import InputError
from ledger.limits import MAX_PROOF_BYTES
from ledger.lineage.caveats import warnings_json
from ledger.lineage.preservation.manifest import LineageManifest, LineagePolicy
from ledger.lineage.queries import Queries
from ledger.lineage.recorded import Recorded
from ledger.tlog.keys import VerifierKey
from ledger.util.files import read_text, write_private
from ledger.verify.trust import Trust, load_keys


def described(records: Sequence[Recorded]) -> list[str]:
    return [str(record.entry) for record in records]


def print_verdict(manifest: LineageManifest, as_json: bool, **more: Any) -> int:
    if as_json:
        print_json({**manifest.as_json(), **more})
    else:
        say(manifest.verdict)
        say(manifest.directive)
        say()
        say(f"Disputable decisions: {manifest.decisions:,}; exempt: {manifest.exempt:,}.")
        say("Bodies: " + (", ".join(f"{count:,} {how}" for how, count in manifest.bodies.items() if count) or "none"))
        signed = sum(bool(each.verified_by) for each in manifest.receipts)
        say(f"Compression receipts: {len(manifest.receipts):,}; signed after verification: {signed:,}.")
        section("Lineage is lost for:", described(manifest.affected["lost"]))
        section("Evidence was erased under:", described(manifest.affected["erased"]))
        section("Damage:", manifest.damage)
        section("Not shown:", manifest.not_shown)
        say()
        say(f"manifest_digest: {manifest.manifest_digest}")
    return 0 if manifest else EXIT_NOT_VERIFIED


@click.command("lineage")
@source_argument
@click.option("--run", metavar="RUN", help="Judge only this run and what it rests on.")
@click.option("--verifier", multiple=True, metavar="KEY", help="Wait until this vkey has attested each compression.")
@click.option(
    "--require-lineage-preservation/--no-require-lineage-preservation",
    default=True,
    help="On by default. If it is off, only damage halts.",
)
@json_option
def lineage_command(source: Queries, run: str | None, verifier: tuple[str, ...], as_json: bool, **policy: bool) -> int:
    """Does every disputable decision still have its evidence? Exits with 1 on HALT or WAIT."""
    keys = tuple(load_keys(verifier))
    if verifier and not keys:
        raise InputError("--verifier names no key")
    return print_verdict(source.lineage(run, policy=LineagePolicy(verifiers=keys, **policy)), as_json)


@click.command("attest")
@click.argument("src")
@trust_options
@click.option("--secret", metavar="FILE", help="Your own secret: any 32 or more random bytes.")
@file_option("-o", "--output", help="Where your signatures go.")
@click.option("--add", metavar="FILE", help="As the operator, log the signatures in this file.")
@json_option
def attest_command(
    src: str, trust: Trust | None, secret: str | None, output: str | None, add: str | None, as_json: bool
) -> None:
    """As a second party, verify an export or a ledger, recompute its compressions, and sign for them."""
    from ledger.engine.keys.keyring import load_secret
    from ledger.lineage.preservation.attestation import Attestation, attester

    if add is not None and secret is None and output is None and trust is None:
        try:
            given = msgspec.json.decode(read_text(add, MAX_PROOF_BYTES, "signature file"), type=list[Attestation])
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{add} does not hold the output of `ledger attest`: {error}") from None
        count = len(open_ledger(src).add_attestations(given))
        return print_json({"signatures": count}) if as_json else say(f"Signatures logged: {count:,}.")
    if add is not None or secret is None or output is None:
        raise click.UsageError("give --key, --secret and -o to sign, or only --add to log what was signed")
    signer = attester(load_secret(Path(secret)))
    verified = verified_source(src, trust)
    made = verified.attest(signer)
    write_private(output, msgspec.json.encode(made) + b"\n")
    key = str(VerifierKey.ed25519("attester", signer.public_key))
    if as_json:
        return print_json({"file": output, "signatures": len(made), "key": key, **warnings_json(verified.warnings)})
    say(f"Wrote {output}. Signatures: {len(made):,}. Your key is {key}")
