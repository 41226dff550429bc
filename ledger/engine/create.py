"""Creates an empty ledger."""

import os

import msgspec

from ledger.engine.keys.keyring import derive_log_key, derive_secret_check, keys_place, load_secret, sign_checkpoint
from ledger.errors import ConflictError
from ledger.records.names import check_name
from ledger.store.address import (
    FORMAT,
    IDENTITY_KEY,
    Address,
    Identity,
    create_backend,
    exists,
    local_folder,
    public_name,
)
from ledger.store.log import CHECKPOINT_KEY
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.keys import Signer, VerifierKey, check_key_name
from ledger.tlog.merkle import EMPTY_ROOT


def create(address: Address, origin: str | None, exist_ok: bool, keys: Address | None, signer: Signer | None) -> None:
    created = not exists(address) and create_backend(address, _first_items(address, origin, keys, signer))
    if not created and not exist_ok:
        raise ConflictError(f"{public_name(address)} is a ledger already")


def _first_items(
    address: Address, origin: str | None, keys: Address | None, signer: Signer | None
) -> dict[bytes, bytes]:
    ledger_id = os.urandom(16).hex()
    origin = f"ledger.invalid/{ledger_id[:16]}" if origin is None else check_name(origin, "origin")
    check_key_name(origin)
    secret = load_secret(keys_place(local_folder(address), keys), create=True)
    signer = signer or derive_log_key(secret, ledger_id)
    key = VerifierKey.ed25519(origin, signer.public_key)
    check = derive_secret_check(secret, ledger_id)
    return {
        IDENTITY_KEY: msgspec.json.encode(Identity(FORMAT, origin, ledger_id, key.public_key, check)),
        CHECKPOINT_KEY: sign_checkpoint(Checkpoint(origin, 0, EMPTY_ROOT), key, signer),
    }
