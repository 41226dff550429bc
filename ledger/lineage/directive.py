"""What the manifests of all guards share."""

from msgspec import Struct

from ledger.lineage.caveats import Answer, Caveat


class Directed(Struct, Answer, frozen=True, kw_only=True):
    """A guard's answer. It is true if the directive is PROCEED."""

    directive: str
    warnings: list[Caveat]

    @property
    def proceed(self) -> bool:
        return self.directive.startswith("PROCEED")

    def __bool__(self) -> bool:
        return self.proceed
