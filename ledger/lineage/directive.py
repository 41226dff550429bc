"""What the manifests of all guards share."""

from msgspec import Struct

from ledger.lineage.caveats import Answer, Caveat


class Directed(Struct, Answer, frozen=True, kw_only=True):
    """A guard's answer. It is true if the directive is PROCEED.

    Attributes:
        directive: PROCEED, HALT or WAIT, then a colon and the reason. Test `proceed`, not this text.
    """

    directive: str
    warnings: list[Caveat]

    @property
    def proceed(self) -> bool:
        """Whether the directive is PROCEED."""
        return self.directive.startswith("PROCEED")

    def __bool__(self) -> bool:
        return self.proceed
