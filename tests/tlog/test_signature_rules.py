"""Libraries differ on odd Ed25519 signatures. The format takes those that satisfy the equation with no cofactor."""

from contextlib import suppress
from hashlib import sha512
from itertools import product

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from ledger.tlog import keys
from ledger.tlog.keys import Ed25519Signer, verify_ed25519

P = 2**255 - 19
ORDER = 2**252 + 27742317777372353535851937790883648493
D = -121665 * pow(121666, -1, P) % P
IDENTITY = (0, 1)


def add(first, second):
    (x1, y1), (x2, y2) = first, second
    term = D * x1 * x2 * y1 * y2
    return (x1 * y2 + x2 * y1) * pow(1 + term, -1, P) % P, (y1 * y2 + x1 * x2) * pow(1 - term, -1, P) % P


def times(scalar, point):
    total = IDENTITY
    for bit in f"{scalar:b}":
        total = add(total, total)
        total = add(total, point) if bit == "1" else total
    return total


def encode(point):
    return (point[1] | (point[0] & 1) << 255).to_bytes(32, "little")


def decode(raw):
    sign, y = divmod(int.from_bytes(raw, "little"), 2**255)
    square = (y * y - 1) * pow(D * y * y + 1, -1, P) % P
    x = pow(square, (P + 3) // 8, P)
    x = x if x * x % P == square else x * pow(2, (P - 1) // 4, P) % P
    return (x if x & 1 == sign else -x % P), y % P


BASE = decode(bytes.fromhex("58" + "66" * 31))
OF_ORDER_8 = decode(bytes.fromhex("26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05"))
SMALL = [times(multiple, OF_ORDER_8) for multiple in range(8)]
SECRET = 0xC0FFEE


def challenge(r, key, message):
    return int.from_bytes(sha512(r + key + message).digest(), "little") % ORDER


def odd_signatures():
    """Yield keys, signatures and messages that would all pass with the cofactor, and whether each does without it."""
    for key_part, r_part, nonce, message in product(range(8), range(8), (0, 77), (b"a", b"b")):
        key = encode(add(times(SECRET, BASE), SMALL[key_part]))
        r = encode(add(times(nonce, BASE), SMALL[r_part]))
        y = int.from_bytes(r, "little")
        spellings = [r]
        if y % 2**255 < 19:
            spellings.append((y + P).to_bytes(32, "little"))
        if y in (1, P - 1):  # x is 0, and has no sign
            spellings.append((y + 2**255).to_bytes(32, "little"))
        for spelled in spellings:
            k = challenge(spelled, key, message)
            s = (nonce + k * SECRET) % ORDER
            is_valid = spelled == r and (r_part + k * key_part) % 8 == 0
            yield key, spelled + s.to_bytes(32, "little"), message, is_valid
            yield key, spelled + (s + ORDER).to_bytes(32, "little"), message, False


def openssl_accepts(key, signature, message):
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except InvalidSignature:
        return False
    return True


def test_odd_signatures_are_judged_by_the_equation_without_the_cofactor():
    cases = list(odd_signatures())
    for key, signature, message, is_valid in cases:
        assert verify_ed25519(key, signature, message) == openssl_accepts(key, signature, message) == is_valid
    has_small_r = {signature[:32] in map(encode, SMALL) for _, signature, _, is_valid in cases if is_valid}
    assert has_small_r == {True, False}


def open_with_cofactor(signed, key):
    r, s, message = signed[:32], int.from_bytes(signed[32:64], "little"), signed[64:]
    if times(8 * s, BASE) != times(8, add(decode(r), times(challenge(r, key, message), decode(key)))):
        raise BadSignatureError
    return message


@pytest.fixture
def lenient_libsodium(monkeypatch):
    monkeypatch.setattr(keys, "crypto_sign_open", open_with_cofactor)
    keys._is_libsodium_strict.cache_clear()
    yield
    keys._is_libsodium_strict.cache_clear()


def test_a_libsodium_that_uses_the_cofactor_is_not_believed(lenient_libsodium):
    key, signature, message, _ = next(case for case in list(odd_signatures())[40::2] if not case[3])
    assert open_with_cofactor(signature + message, key) == message
    assert not verify_ed25519(key, signature, message)
    signer = Ed25519Signer.generate()
    assert verify_ed25519(signer.public_key, signer.sign(message), message)


def test_bytes_cannot_move_between_a_signature_and_its_message():
    signer = Ed25519Signer.generate()
    signed = signer.sign(b"message") + b"message"
    assert [cut for cut in range(72) if verify_ed25519(signer.public_key, signed[:cut], signed[cut:])] == [64]


def test_a_seed_gives_the_key_and_the_signatures_that_openssl_gives():
    signer = Ed25519Signer.generate()
    other = Ed25519PrivateKey.from_private_bytes(signer.seed)
    assert signer.public_key == other.public_key().public_bytes_raw()
    for message in (b"", b"\0", b"message" * 1000):
        assert signer.sign(message) == other.sign(message)


def test_a_strict_libsodium_is_enough_for_an_ordinary_signature(monkeypatch):
    with suppress(BadSignatureError):
        crypto_sign_open(keys._PROBE_SIGNATURE, keys._PROBE_KEY)
        pytest.skip("this libsodium uses the cofactor")
    keys._is_libsodium_strict.cache_clear()
    monkeypatch.setattr(keys, "_openssl_accepts", lambda *_: False)
    signer = Ed25519Signer.generate()
    assert verify_ed25519(signer.public_key, signer.sign(b"message"), b"message")
