"""What a question is put to."""

from collections.abc import Callable, Sequence

from ledger.errors import InputError
from ledger.lineage.caveats import Caveat, Code, could_be_missing
from ledger.lineage.late_spans import late_spans
from ledger.lineage.phrases import listed
from ledger.records.graph import continued
from ledger.records.kinds.base import Contribution
from ledger.records.view import Assurance, Entry, LogView


def unpinned(entry: Entry) -> Assurance:
    """Say on whose word a contribution is its agent's, where no key is pinned."""
    record = entry.record
    return "importer" if isinstance(record, Contribution) and record.signer is None else "operator"


def require_links(view: LogView) -> None:
    if not view.closed:
        raise InputError("this proof does not hold what its records rest on; ask for a proof of the record or the run")


class Source:
    """A log at one moment, with what its verification found.

    `first_line` has the warnings that hold for every answer. `proved` is the one record that a proof is about.
    `run_of` gives the name that an adapter gives a thread's run, where the ledger's secret is at hand.
    """

    def __init__(
        self,
        view: LogView,
        assurance: Callable[[Entry], Assurance] = unpinned,
        first_line: Sequence[Caveat] = (),
        proved: Entry | None = None,
        run_of: Callable[[str], str | None] | None = None,
    ) -> None:
        self.view = view
        self.assurance = assurance
        self.first_line = first_line
        self.run_of = run_of
        self._proved = proved
        self._continued: list[str] = []  # the run that was last asked about, and those that continue it

    def proved(self, run: str) -> Entry | None:
        """Return the one record of `run` that the source is a proof of, if it is."""
        return self._proved if self._proved and self._proved.record.run == run else None

    def warnings(self, run: str | None, *omissions: Code) -> list[Caveat]:
        """Return the warnings of an answer about `run`, or about the log, which `omissions` could change.

        Any answer about a run could be overtaken in a continuation, or be about a second run or record of its name.
        """
        view, run = self.view, run or None  # a notice belongs to no run
        if run is None:
            return [*self.first_line, *could_be_missing(view, None, *omissions)]
        if not (view.vouched and view.vouched.run == run):  # a complete proof has its run's continuations
            omissions += (Code.MISSING_DEPENDANTS,)
        omissions = tuple(dict.fromkeys((*omissions, Code.UNCHECKED_RULES)))
        warnings = [*self.first_line, *could_be_missing(view, run, *omissions)]
        if (runs := self._continued)[:1] != [run]:
            runs = self._continued = continued(view, [run])
        if later := runs[1:]:
            words = f"Run {run!r} is continued in {listed(later)}, which may rebut or override it: ask there too."
            warnings.append(Caveat(Code.CONTINUED, words, later))
        # Spans that come after the seal are in a continuation.
        return warnings + [each for other in runs for each in late_spans(view, other, self.proved(other))]
