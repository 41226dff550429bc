"""The names by which a ledger's files are known. It loads no database, so an auditor's commands can ask too."""

from pathlib import Path

DATA_FILE = "data.mdb"
SECRET_FILE = "secret"


def is_ledger(path: Path) -> bool:
    return (path / DATA_FILE).is_file()
