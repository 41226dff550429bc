"""An Ed25519 key in a hardware security module, named by a URI of RFC 7512."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, unquote_to_bytes

import pkcs11
from pkcs11 import Attribute, KeyType, Mechanism, ObjectClass

from ledger.errors import InputError, LedgerError, StorageError
from ledger.limits import MAX_KEY_FILE_BYTES
from ledger.util.files import read_text
from ledger.util.locks import Mutex

_OF_TOKEN = {"token": "label", "serial": "serial", "model": "model", "manufacturer": "manufacturer_id"}
_KNOWN = (*_OF_TOKEN, "slot-id", "object", "id", "type", "module-path", "pin-source", "pin-value")
_BAD_PIN = (pkcs11.PinIncorrect, pkcs11.PinInvalid, pkcs11.PinLenRange, pkcs11.PinExpired, pkcs11.PinLocked)

# A module's state belongs to the whole process, and it is started without locks of its own.
_mutex = Mutex()
_started_by: dict[str, int] = {}  # the process that started each module; 0 after a failure
_keys: dict[str, tuple[Any, bytes]] = {}  # by URI, the private key in its session, and the public key
_refused: set[tuple[str, str | None]] = set()  # PINs are not tried twice, since a few tries lock the token


def _parse(uri: str) -> dict[str, str]:
    """Return the attributes, still percent-encoded."""
    path, _, query = uri.partition(":")[2].partition("?")
    pairs = [part.partition("=") for part in (*path.split(";"), *re.split("[&;]", query)) if part]
    attributes = {name: value for name, equals, value in pairs if equals and name in _KNOWN}
    if len(attributes) < len(pairs):
        raise InputError(f"the pkcs11: URI may have each of these once, percent-encoded: {', '.join(_KNOWN)}")
    if any("pin-" in value and "=" in value for name, value in attributes.items() if name != "pin-value"):
        raise InputError("the pkcs11: URI lacks a separator before its PIN: `;` in the path, `?` and then `&` after it")
    if "module-path" not in attributes:
        raise InputError("the pkcs11: URI must name the module's library, as in ?module-path=/usr/lib/libhsm.so")
    return attributes


class Pkcs11Signer:
    """Implements `Signer`. It connects again after a failure or a fork."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._encoded = _parse(uri)
        self._named = {name: unquote(value) for name, value in self._encoded.items()}
        self._module = self._named["module-path"]
        self.public_key: bytes = _mutex.run(self._use, None)

    def sign(self, message: bytes) -> bytes:
        try:
            return _mutex.run(self._use, message)
        except StorageError:  # the session may only have lapsed
            return _mutex.run(self._use, message)

    def _use(self, message: bytes | None) -> bytes:
        """Return the signature, or with no message the public key."""
        try:
            if _started_by.setdefault(self._module, os.getpid()) != os.getpid():
                _keys.clear()
                self._library().reinitialize()
                _started_by[self._module] = os.getpid()
            if self._uri not in _keys:
                _keys[self._uri] = self._connect()
            private, public = _keys[self._uri]
            return public if message is None else bytes(private.sign(message, mechanism=Mechanism.EDDSA))
        except (pkcs11.PKCS11Error, LedgerError) as error:
            _started_by[self._module] = 0
            if isinstance(error, LedgerError):
                raise
            cause = f"{type(error).__name__} {error}".strip()
            raise StorageError(f"the signer's PKCS#11 module failed, so nothing was signed: {cause}") from None

    def _library(self) -> Any:
        if not Path(self._module).is_file():
            raise InputError(f"the PKCS#11 module {self._module} does not exist")
        return pkcs11.lib(self._module)

    def _connect(self) -> tuple[Any, bytes]:
        session, wanted = self._log_in(self._token()), dict[Attribute, Any]({Attribute.KEY_TYPE: KeyType.EC_EDWARDS})
        if "object" in self._named:
            wanted[Attribute.LABEL] = self._named["object"]
        if "id" in self._named:
            wanted[Attribute.ID] = unquote_to_bytes(self._encoded["id"])
        private, public = (
            list(session.get_objects({**wanted, Attribute.CLASS: half}))
            for half in (ObjectClass.PRIVATE_KEY, ObjectClass.PUBLIC_KEY)
        )
        if len(private) != 1 or len(public) != 1:
            raise InputError(
                f"the pkcs11: URI must match one Ed25519 key pair, and matches {len(private)} private and "
                f"{len(public)} public keys; check its object, its id and that it gives a PIN"
            )
        point: bytes = public[0][Attribute.EC_POINT]
        return private[0], point.removeprefix(b"\x04\x20") if len(point) == 34 else point  # some wrap it in DER

    def _token(self) -> Any:
        def fits(token: Any) -> bool:
            found = {name: os.fsdecode(getattr(token, field)).strip() for name, field in _OF_TOKEN.items()}
            found["slot-id"] = str(token.slot.slot_id)
            return all(self._named.get(name, value) == value for name, value in found.items())

        tokens = list(filter(fits, self._library().get_tokens(token_flags=pkcs11.TokenFlag.TOKEN_INITIALIZED)))
        if not tokens:
            raise StorageError("the signer's token is not there: connect it, or check `token` in the pkcs11: URI")
        if len(tokens) > 1:
            raise InputError(f"the pkcs11: URI matches {len(tokens)} tokens; name one with `token` or `serial`")
        return tokens[0]

    def _log_in(self, token: Any) -> Any:
        pin = self._named.get("pin-value")
        if "pin-source" in self._named:
            file = re.sub("^file:(//)?", "", self._named["pin-source"])
            try:
                pin = read_text(file, MAX_KEY_FILE_BYTES, "PIN").strip("\r\n")
            except (OSError, LedgerError):  # whose text would quote a PIN that was put there by mistake
                raise InputError("the file that `pin-source` names in the pkcs11: URI cannot be read") from None
        if (self._uri, pin) not in _refused:
            try:
                return token.open(user_pin=pin)
            except pkcs11.UserAlreadyLoggedIn:  # for another key; a login holds for all sessions of a process
                return token.open()
            except _BAD_PIN:
                _refused.add((self._uri, pin))
        raise InputError("the signer's token refused the PIN, or is locked")
