"""Where a ledger is kept: ordered keys and a stream of bodies, in a folder or in PostgreSQL.

A key's first byte says whose it is. Each module describes its own.

    h b t n         the checkpoint, leaves and tree     store/log.py
    r R d a k x     the index                           store/index.py
    B               summaries of blocks, for searches   store/summaries.py
    m M             the ledger's identity               store/address.py
    w               unfinished destruction              store/backend.py
    W               anchors                             engine/anchors/stored.py
    I               the monitor's statements and index  engine/anchors/monitored.py
    c C             exports and backups                 engine/copies.py
    T               the service's tokens                server/service/tokens.py
    0               the journal's epoch                 store/local/backend.py
"""
