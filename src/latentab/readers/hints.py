"""What a caller tells a reader about the columns that it expects."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from latentab.base.names import renaming_note, renamings
from latentab.data.spelling import matching_names


@dataclass(frozen=True)
class Hints:
    """What the caller knows about the columns, given by their names after any renaming."""

    codes: Collection[str] = ()
    """Columns of identifiers or categories, which are converted only if that changes no value."""
    text: Collection[str] = ()
    """Columns that are left as text."""
    reserved: Collection[str] = ()
    """Names that a column may not keep. See ``latentab.base.names``."""
    needed: Collection[str] | None = None
    """The columns that will be used, or None for all. Any other stays text if it is ambiguous."""
    expected: Collection[str] = ()
    """Further names that a header in another letter case is matched to."""

    @property
    def wanted(self) -> set[str]:
        return {*self.codes, *self.text, *(self.needed or ()), *self.expected}

    def renamed(
        self, names: Collection[str], earlier: Mapping[str, str] | None = None
    ) -> tuple[dict[str, str], list[str]]:
        """Return the new names of the columns that get one, and warnings that say so.

        The warnings also name the ``earlier`` changes, which the reader has made already.
        """
        changed = renamings(names, self.reserved)
        matched = matching_names((changed.get(name, name) for name in names), self.wanted)
        rest = f", and {len(matched) - 1:,} more alike" if len(matched) > 1 else ""
        notes = [f"column {old!r} is taken for {new!r}{rest}." for old, new in matched.items()][:1]
        return changed | matched, renaming_note({**changed, **(earlier or {})}) + notes
