import pytest

from ledger.errors import InputError, VerificationError
from ledger.tlog.policy import Group, Log, Policy, Witness
from tests.tlog.readers import open_under

NESTED = """\
log {log} https://log.example
witness a {a} https://a.example
  # Indented comments, tabs and spare spaces are fine.
witness\tb  {b}\t
witness c {c}
witness d {d}

group three 2 a b c
group top all three d
quorum top
"""


@pytest.fixture(scope="module")
def write(log, party):
    keys = {name: party(name).witness_key for name in "abcd"}
    return lambda text: text.format(log=log.key, plain_a=party("a").key, **keys).encode()


@pytest.fixture(scope="module")
def cosigned(log, party, checkpoint_at):
    checkpoint = checkpoint_at(5)
    return lambda times: log.sign(checkpoint.text) + b"".join(party(name).cosign(checkpoint, t) for name, t in times)


def test_a_policy_is_read(write, log, party):
    policy = Policy.parse(write(NESTED))
    assert policy.logs == (Log(log.key, "https://log.example"),)
    assert policy.witnesses[:2] == (
        Witness("a", party("a").witness_key, "https://a.example"),
        Witness("b", party("b").witness_key),
    )
    assert policy.groups == (Group("three", 2, ("a", "b", "c")), Group("top", 2, ("three", "d")))
    assert policy.quorum == "top"


def test_files_as_editors_save_them(write):
    raw = write(NESTED)
    for saved in (b"\xef\xbb\xbf" + raw, raw.replace(b"\n", b"\r\n"), raw[:-1], b"# caf\xe9\n" + raw):
        assert Policy.parse(saved) == Policy.parse(raw)
    with pytest.raises(InputError, match="UTF-16"):
        Policy.parse(raw.decode().encode("utf-16"))


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ({"a": 10, "b": 20, "d": 30}, 10),
        ({"a": 10, "b": 20, "c": 99, "d": 30}, 20),
        ({"a": 10, "b": 20, "c": 99, "d": 5}, 5),
    ],
)
def test_the_time_is_the_latest_at_which_the_quorum_still_holds(times, expected, write, cosigned, checkpoint_at):
    opened = open_under(Policy.parse(write(NESTED)), cosigned(times.items()))
    assert opened.checkpoint == checkpoint_at(5)
    assert {cosignature.key.name: cosignature.time for cosignature in opened.cosignatures} == times
    assert opened.time == expected


@pytest.mark.parametrize("names", ["", "abc", "ad", "aad", "axd"])
def test_an_unmet_quorum_is_refused(names, write, cosigned):
    with pytest.raises(VerificationError, match="quorum 'top' is not met"):
        open_under(Policy.parse(write(NESTED)), cosigned([(name, time) for time, name in enumerate(names, 1)]))


def test_quorum_none_needs_only_the_log(write, cosigned):
    opened = open_under(Policy.parse(write("log {log}\nwitness a {a}\nquorum none\n")), cosigned([]))
    assert (opened.cosignatures, opened.time) == ((), None)


def test_witnesses_do_not_stand_in_for_the_log(write, cosigned):
    for logs, cause in [("", "no trusted key"), ("log {plain_a}\n", "no trusted key")]:
        with pytest.raises(VerificationError, match=cause):
            open_under(Policy.parse(write(logs + "witness b {b}\nquorum b\n")), cosigned([("b", 1)]))


def test_a_witness_may_be_listed_by_its_plain_ed25519_key(write, cosigned):
    assert open_under(Policy.parse(write("log {log}\nwitness a {plain_a}\nquorum a\n")), cosigned([("a", 7)])).time == 7


def test_groups_nest_to_any_depth(write, cosigned):
    groups = "".join(f"group g{depth + 1} any g{depth}\n" for depth in range(2000))
    policy = Policy.parse(write("log {log}\nwitness g0 {a}\n" + groups + "quorum g2000\n"))
    assert open_under(policy, cosigned([("a", 7)])).time == 7


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("", "no quorum line"),
        ("quorum a\nquorum none", "line 5: .*only one quorum"),
        ("quorum g\ngroup g any a", "'g' is not defined"),
        ("quorum a # why", "comment on a line of its own"),
        ("log {log}", "same public key"),
        ("log {c}", "cosignature key"),
        ("log nonsense", "line 4: a verifier key"),
        ("witness c {a}", "same public key"),
        ("witness c {plain_a}", "same public key"),
        ("witness a {c}", "already taken"),
        ("witness none {c}", "already taken"),
        ("group a any b", "already taken"),
        ("group g any g", "not defined"),
        ("group g any none", "cannot be a member"),
        ("group g 2 a a", "already a member"),
        ("group g any a\ngroup h any a b", "already a member"),
        ("group g any", "expected 'group"),
        ("group g 0 a b", "threshold"),
        ("group g 3 a b", "threshold"),
        ("group g +1 a b", "threshold"),
        ("Quorum a", "a line starts with"),
        ("quorum\xa0a", "a line starts with"),
        ("# comment\rquorum a", "control character"),
        ("quorum a\x7f", "control character"),
    ],
)
def test_bad_policies(lines, cause, write):
    with pytest.raises(InputError, match=cause):
        Policy.parse(write("log {log}\nwitness a {a}\nwitness b {b}\n" + lines + "\n"))


def test_a_bad_cosignature_is_refused_although_the_quorum_is_met(write, cosigned, party, checkpoint_at):
    moved = party("c").cosign(checkpoint_at(6), 1)
    with pytest.raises(VerificationError, match="cosignature by c is not valid"):
        open_under(Policy.parse(write(NESTED)), cosigned([("a", 1), ("b", 1), ("d", 1)]) + moved)
