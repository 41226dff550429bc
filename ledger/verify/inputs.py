"""The earlier home of these names."""

from ledger.util.files import PathLike, read_limited, read_lines, read_text, tidy_lines

__all__ = ["PathLike", "read_limited", "read_lines", "read_text", "tidy_lines"]
