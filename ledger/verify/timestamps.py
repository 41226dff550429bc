"""RFC 3161 time-stamp tokens, by way of rfc3161-client. A token stamps a checkpoint's text, without its signatures."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import islice

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from ledger.errors import InputError, VerificationError, extra
from ledger.limits import MAX_KEY_FILE_BYTES
from ledger.util.files import PathLike, read_limited
from ledger.verify.times import IndependentTime

with extra("time"):
    import rfc3161_client as tsp

_HASHES = {"2.16.840.1.101.3.4.2.1": "sha256", "2.16.840.1.101.3.4.2.2": "sha384", "2.16.840.1.101.3.4.2.3": "sha512"}

# Each element's place in its parent, and its tag: TimeStampResp, timeStampToken (RFC 3161 section 2.4.2), content,
# SignedData, certificates (RFC 5652 sections 3 and 5.1).
_TO_CERTIFICATES = ((0, 0x30), (1, 0x30), (1, 0xA0), (0, 0x30), (3, 0xA0))


def load_roots(files: Iterable[PathLike]) -> list[x509.Certificate]:
    """Read certificates: any number in a PEM file, or one in a DER file."""
    roots: list[x509.Certificate] = []
    for file in files:
        raw = read_limited(file, MAX_KEY_FILE_BYTES, "file of time-stamp roots")
        try:
            is_pem = b"-----BEGIN" in raw
            roots += x509.load_pem_x509_certificates(raw) if is_pem else [x509.load_der_x509_certificate(raw)]
        except (ValueError, x509.InvalidVersion):
            raise InputError(f"{file} does not hold X.509 certificates, as PEM or DER") from None
    return roots


@contextmanager
def _reading() -> Iterator[None]:
    """The library parses lazily, and reports damage by many exception types, Rust's panic among them."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise VerificationError(f"the time-stamp token is not valid: {error}") from None


def _elements(der: bytes, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Yield where each DER element in this range starts, where its content starts, and where it ends."""
    while start < stop:
        length, content = der[start + 1], start + 2
        if length & 0x80:  # the long form: the other bits count the bytes of the length
            content += length & 0x7F
            length = int.from_bytes(der[start + 2 : content])
        if content + length > stop:
            raise ValueError("a part of it is cut short")
        yield start, content, content + length
        start = content + length


def _with_sorted_certificates(token: bytes) -> bytes:
    """Put the token's certificates in DER order, which the library demands and many authorities ignore.

    No signature covers their order, and no length changes. What is not laid out as expected is left to the library.
    """
    start, stop = 0, len(token)
    for place, tag in _TO_CERTIFICATES:
        found = next(islice(_elements(token, start, stop), place, None), None)
        if found is None or token[found[0]] != tag:
            return token
        _, start, stop = found
    certificates = sorted(token[begin:end] for begin, _, end in _elements(token, start, stop))
    return b"".join([token[:start], *certificates, token[stop:]])


def _open(token: bytes, text: bytes) -> tsp.TimeStampResponse:
    response = tsp.decode_timestamp_response(_with_sorted_certificates(token))
    if response.status != tsp.PKIStatus.GRANTED:
        raise ValueError(f"the authority refused, with status {response.status} {response.status_string!r:.200}")
    imprint = response.tst_info.message_imprint
    algorithm = _HASHES.get(imprint.hash_algorithm.dotted_string)
    if algorithm is None or imprint.message != hashlib.new(algorithm, text).digest():
        raise ValueError("it is for something other than its checkpoint")
    return response


def claimed_time(token: bytes, text: bytes) -> datetime:
    """Return the time in a token for `text`, whoever signed it."""
    with _reading():
        return _open(token, text).tst_info.gen_time.astimezone(UTC)


class Request:
    def __init__(self, text: bytes) -> None:
        self._text = text
        self._request = tsp.TimestampRequestBuilder(text, tsp.HashAlgorithm.SHA256).build()

    def __bytes__(self) -> bytes:
        return self._request.as_bytes()

    def check_answer(self, token: bytes) -> None:
        """Raise VerificationError unless `token` answers this request. Who signed it is for `check_token` to say."""
        with _reading():
            if _open(token, self._text).tst_info.nonce != self._request.nonce:
                raise ValueError("it answers another request")


def _may_stamp(certificate: x509.Certificate) -> bool:
    usages = (each.value for each in certificate.extensions if isinstance(each.value, x509.ExtendedKeyUsage))
    return any(ExtendedKeyUsageOID.TIME_STAMPING in usage for usage in usages)


def _signer(response: tsp.TimeStampResponse, roots: Sequence[x509.Certificate]) -> x509.Certificate:
    """Of two certificates, one could make the signature and the other lend its name.

    Issuers cannot tell them apart, since OpenSSL, which checks the signature, compares names more loosely than we do.
    """
    (info,) = response.signed_data.signer_infos
    known = {*map(x509.load_der_x509_certificate, response.signed_data.certificates), *roots}
    signers = [each for each in known if each.serial_number == info.serial_number and _may_stamp(each)]
    if len(signers) != 1:
        raise ValueError("it does not come with exactly one certificate of its signer that may stamp times")
    return signers[0]


def check_token(token: bytes, text: bytes, roots: Sequence[x509.Certificate]) -> IndependentTime:
    """Return the time by which `text` existed, or raise VerificationError.

    The certificates must have been valid at the token's time. Revocation is not checked, since that takes a network.
    """
    with _reading():
        response = _open(token, text)
        signer = _signer(response, roots)
        # The library trusts `tsa_certificate` as a root, so it must never be one that came with the token.
        verifier = tsp.VerifierBuilder(tsa_certificate=signer if signer in roots else None, roots=list(roots)).build()
        verifier.verify_message(response, text)
        info = response.tst_info
        latest = info.gen_time.astimezone(UTC)
        if accuracy := info.accuracy:
            latest += timedelta(0, accuracy.seconds or 0, accuracy.micros or 0, accuracy.millis or 0)
        latest += timedelta(microseconds=-latest.microsecond % 10**6)  # up to the second, which is what is printed
        return IndependentTime(latest, f"the time-stamp authority {signer.subject.rfc4514_string()!r}")
