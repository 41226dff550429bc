"""Takes erased text out of the server's write-ahead log.

The server does not delete old WAL files: it renames them for later use, with all that they hold. Switching away from a
file fills the rest of it with zeros. So a checkpoint retires the old files, and a switch through each clears them.
"""

import time

from ledger.store.postgres.connection import Connection

_RIGHTS = """
    SELECT quote_ident(current_user),
        has_function_privilege('pg_switch_wal()', 'EXECUTE'), has_function_privilege('pg_ls_waldir()', 'EXECUTE'),
        EXISTS (SELECT FROM pg_roles WHERE rolname = 'pg_checkpoint' AND pg_has_role(oid, 'USAGE')
                OR rolname = current_user AND rolsuper)"""
_GRANTS = ("EXECUTE ON FUNCTION pg_switch_wal()", "EXECUTE ON FUNCTION pg_ls_waldir()", "pg_checkpoint")
# A file's name is its timeline and then its place in the log, in hex.
_PLACES = r"SELECT substr(name, 9, 16) FROM pg_ls_waldir() WHERE name ~ '^[0-9A-F]{24}([.]partial)?$'"
_SWITCH = "BEGIN; SELECT txid_current(); COMMIT; SELECT pg_walfile_name(pg_switch_wal())"
_PAUSES = (0, 0.1, 0.4, 1.5)  # seconds before each checkpoint, in which a standby or the archiver may catch up


def _switch(connection: Connection) -> str:
    """Close the current file, and return its place. The server would not close one without a record in it."""
    place: str = connection.run(_SWITCH)[0][0][8:]
    return place


def clear_wal(connection: Connection) -> str | None:
    """Clear all that was logged before the call. If that cannot be done, return why, and what to do."""
    role, *rights = connection.run(_RIGHTS)[0]
    if grants := [f"GRANT {grant} TO {role};" for grant, has in zip(_GRANTS, rights, strict=True) if not has]:
        return (
            "PostgreSQL's WAL files may still hold the text. Have a superuser run this in the ledger's database, and "
            f"erase again or scrub: {' '.join(grants)}"
        )
    last_with_text = _switch(connection)
    for pause in _PAUSES:
        time.sleep(pause)
        places = sorted(place for (place,) in connection.run(f"CHECKPOINT; {_PLACES}"))
        if places[0] > last_with_text:
            while _switch(connection) < places[-1]:
                pass
            return None
    return (
        "PostgreSQL keeps WAL files that may hold the text, for a replication slot, the archiver or wal_keep_size. "
        "Let those catch up, or set wal_keep_size to 0, and erase again or scrub."
    )
