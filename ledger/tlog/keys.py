"""Signing keys, and the verifier keys of c2sp.org/signed-note.

A verifier key (vkey) is written `<name>+<key ID in hex>+<base64 of the type byte and the public key>`.
Ed25519 goes through libsodium, which takes 60% of OpenSSL's time or less. `cryptography` is imported on first use: few
callers need it, and every command pays for start-up.
"""

import os
import re
from functools import cache, lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, Protocol, Self

import msgspec
from nacl.bindings import crypto_sign, crypto_sign_open, crypto_sign_seed_keypair
from nacl.exceptions import BadSignatureError

from ledger.errors import InputError, VerificationError
from ledger.tlog.encoding import encode_base64, parse_base64

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

ED25519 = 0x01
ECDSA = 0x02
ED25519_COSIGNATURE = 0x04
ML_DSA_44_COSIGNATURE = 0x06
LOG_ALGORITHMS = (ED25519, ECDSA)
WITNESS_ALGORITHMS = (ED25519_COSIGNATURE, ML_DSA_44_COSIGNATURE)

KEY_ID_SIZE = 4
SEED_SIZE = 32
MAX_ML_DSA_NAME_SIZE = 255
_ED25519_KEY_SIZE = 32
_ED25519_SIGNATURE_SIZE = 64
_ML_DSA_44_KEY_SIZE = 1312
_ECDSA_CURVES = ("secp256r1", "secp384r1", "secp521r1")
_CACHED_KEYS = 4096
_KEY_NAME = re.compile(r"[^+\s\x00-\x1f\ud800-\udfff]+")

# edwards25519 (RFC 8032 section 5.1). Its eight points of small order have five y coordinates between them.
_P = 2**255 - 19
_D = 0x52036CEE2B6FFE738CC740797779E89800700A4D4141D8AB75EB4DCA135978A3
_ORDER_8_Y = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826
_SMALL_ORDER_Y = (0, 1, _P - 1, _ORDER_8_Y, _P - _ORDER_8_Y)

# A signature of the empty message that holds only with the cofactor: the key is B, and R is B plus a point of order 2.
_PROBE_KEY = bytes.fromhex("5866666666666666666666666666666666666666666666666666666666666666")
_PROBE_SIGNATURE = bytes.fromhex(
    "9599999999999999999999999999999999999999999999999999999999999999"
    "cb88090fe116309da75e53b628dfe8dc7ba29364f7510b2fbd7888bc0987c501"
)


class Signer(Protocol):
    """An Ed25519 key that may live elsewhere. This is all that a KMS or HSM adapter implements."""

    @property
    def public_key(self) -> bytes:
        """The raw 32-byte public key. It is read often, so fetch it once."""

    def sign(self, message: bytes) -> bytes:
        """Return the 64-byte RFC 8032 signature over `message` itself, not over a digest of it."""


class Ed25519Signer:
    """A Signer whose secret is in this process's memory."""

    __slots__ = ("_key", "public_key", "seed")

    def __init__(self, seed: bytes) -> None:
        if len(seed) != SEED_SIZE:
            raise InputError(f"an Ed25519 seed is {SEED_SIZE} bytes long, not {len(seed)}")
        self.seed = seed
        self.public_key, self._key = crypto_sign_seed_keypair(bytes(seed))

    @classmethod
    def generate(cls) -> Self:
        """Return a signer with a new random key."""
        return cls(os.urandom(SEED_SIZE))

    def sign(self, message: bytes) -> bytes:
        """Return the Ed25519 signature of `message`."""
        return crypto_sign(bytes(message), self._key)[:_ED25519_SIGNATURE_SIZE]

    def __repr__(self) -> str:
        return f"<Ed25519Signer for public key {self.public_key.hex()}>"


@lru_cache(maxsize=_CACHED_KEYS)  # the curve test costs more than checking a signature
def check_public_key(raw: bytes) -> None:
    """Raise VerificationError unless `raw` is a sound Ed25519 public key (RFC 8032 section 5.1.3).

    OpenSSL loads any 32 bytes, and under a key of small order anyone can make a signature that verifies.
    """
    if len(raw) != _ED25519_KEY_SIZE:
        raise VerificationError(f"an Ed25519 public key is {_ED25519_KEY_SIZE} bytes long, not {len(raw)}")
    y = int.from_bytes(raw, "little") % 2**255  # The top bit is the sign of x.
    if y >= _P:
        raise VerificationError("the Ed25519 public key is not canonically encoded")
    if y in _SMALL_ORDER_Y:
        raise VerificationError("the Ed25519 public key has small order, so anyone could sign for it")
    # x^2 = (y^2 - 1) / (d y^2 + 1) has a solution just when the product of the two is a square (Euler's criterion).
    if pow((y * y - 1) * (_D * y * y + 1), (_P - 1) // 2, _P) != 1:
        raise VerificationError("the Ed25519 public key is not a point on the curve")


def verify_ed25519(public_key: bytes, signature: bytes, message: bytes) -> bool:
    """Tell whether the signature is valid. It never is under a key that `check_public_key` refuses.

    libsodium also refuses an R of small order, which the format allows, so OpenSSL has the last word on a refusal.
    """
    try:
        check_public_key(public_key)
    except VerificationError:
        return False
    if len(signature) != _ED25519_SIGNATURE_SIZE:  # libsodium takes it joined to the message
        return False
    if _is_libsodium_strict() and _libsodium_accepts(public_key, signature, message):
        return True
    return _openssl_accepts(ED25519, public_key, signature, message)


def is_key_name(name: str) -> bool:
    return _KEY_NAME.fullmatch(name) is not None


def check_key_name(name: str) -> None:
    """Raise InputError unless `name` can stand in a signature line."""
    if not is_key_name(name):
        raise InputError(f"{name!r} cannot name a key: it must be non-empty, without '+', spaces or control characters")


class VerifierKey(msgspec.Struct, frozen=True):
    """A named public key. Build one with `parse`, `ed25519` or `of`, which check it and derive its ID."""

    name: str
    algorithm: int
    public_key: bytes
    key_id: bytes

    @classmethod
    def of(cls, name: str, algorithm: int, public_key: bytes) -> Self:
        """Return the key of any supported type, or raise InputError."""
        check_key_name(name)
        if algorithm == ML_DSA_44_COSIGNATURE and len(name.encode()) > MAX_ML_DSA_NAME_SIZE:
            raise InputError(f"the name of an ML-DSA key is at most {MAX_ML_DSA_NAME_SIZE} bytes long")
        try:
            _check_key_of_type(algorithm, public_key)
        except VerificationError as error:
            raise InputError(f"the key of {name} is unusable: {error}") from None
        digest = sha256(public_key).digest() if algorithm == ECDSA else _key_digest(name, algorithm, public_key)
        return cls(name, algorithm, public_key, digest[:KEY_ID_SIZE])

    @classmethod
    def ed25519(cls, name: str, public_key: bytes) -> Self:
        """Return the verifier key of an Ed25519 public key, under `name`."""
        return cls.of(name, ED25519, public_key)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a vkey, ignoring space around it, or raise InputError. Errors never quote what may be a secret."""
        text = text.strip()
        if text.startswith("PRIVATE+KEY+"):
            raise InputError("this is a private key; give the verifier key instead")
        fields = text.split("+", 2)  # The base64 may hold further plus signs.
        if len(fields) != 3 or not fields[2]:
            raise InputError("a verifier key has the form <name>+<key ID>+<base64 key>")
        name, key_id, encoded = fields
        try:
            typed_key = parse_base64(encoded.encode(errors="replace"), "the last part of the verifier key")
        except VerificationError as error:
            raise InputError(str(error)) from None
        key = cls.of(name, typed_key[0], typed_key[1:])
        if key_id != key.key_id.hex():
            raise InputError(f"the key ID of {name} does not match its name and key, which give {key.key_id.hex()}")
        return key

    @property
    def fingerprint(self) -> str:
        """SHA-256 of name, type and key, in hex, for people to compare. The 4-byte key ID is easy to collide."""
        return _key_digest(self.name, self.algorithm, self.public_key).hex()

    def verifies(self, signature: bytes, message: bytes) -> bool:
        """Tell whether `signature` is this key's bare signature over exactly `message`."""
        if self.algorithm in (ECDSA, ML_DSA_44_COSIGNATURE):
            return _openssl_accepts(self.algorithm, self.public_key, signature, message)
        return verify_ed25519(self.public_key, signature, message)

    def __str__(self) -> str:
        return f"{self.name}+{self.key_id.hex()}+{encode_base64(bytes([self.algorithm]) + self.public_key).decode()}"


def _key_digest(name: str, algorithm: int, public_key: bytes) -> bytes:
    return sha256(b"%b\n%c%b" % (name.encode(), algorithm, public_key)).digest()


def _check_key_of_type(algorithm: int, public_key: bytes) -> None:
    if algorithm in (ED25519, ED25519_COSIGNATURE):
        check_public_key(public_key)
    elif algorithm == ECDSA:
        _load_ecdsa(public_key)
    elif algorithm != ML_DSA_44_COSIGNATURE:
        raise VerificationError(f"key type {algorithm:#04x} is not supported")
    elif len(public_key) != _ML_DSA_44_KEY_SIZE:
        raise VerificationError(f"an ML-DSA-44 public key is {_ML_DSA_44_KEY_SIZE} bytes long, not {len(public_key)}")


@cache
def _is_libsodium_strict() -> bool:
    """Some versions multiply by the cofactor, and so accept signatures that the format refuses."""
    return not _libsodium_accepts(_PROBE_KEY, _PROBE_SIGNATURE, b"")


def _libsodium_accepts(public_key: bytes, signature: bytes, message: bytes) -> bool:
    try:
        crypto_sign_open(signature + message, public_key)
    except BadSignatureError:
        return False
    return True


def _openssl_accepts(algorithm: int, public_key: bytes, signature: bytes, message: bytes) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, mldsa
    from cryptography.hazmat.primitives.hashes import SHA256

    try:
        if algorithm == ECDSA:
            _load_ecdsa(public_key).verify(signature, message, ec.ECDSA(SHA256()))
        elif algorithm == ML_DSA_44_COSIGNATURE:
            mldsa.MLDSA44PublicKey.from_public_bytes(public_key).verify(signature, message)
        else:
            ed25519.Ed25519PublicKey.from_public_bytes(public_key).verify(signature, message)
    except InvalidSignature:
        return False
    return True


def _load_ecdsa(der: bytes) -> "EllipticCurvePublicKey":
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
    from cryptography.hazmat.primitives.serialization import load_der_public_key

    try:
        key = load_der_public_key(der)
    except (ValueError, UnsupportedAlgorithm):
        raise VerificationError("the ECDSA public key is not a readable DER SubjectPublicKeyInfo") from None
    if not isinstance(key, EllipticCurvePublicKey) or key.curve.name not in _ECDSA_CURVES:
        raise VerificationError("the public key is not an ECDSA key on P-256, P-384 or P-521")
    return key
