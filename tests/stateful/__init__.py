"""Random operations on random DAGs, played in memory, on SQLite and on PostgreSQL.

    sketches    the random DAGs, as data
    tasks       the DAGs that are built from them, and the ledger that their tries write
    worlds      one store, or none, with its engines
    stage       what keeps the three worlds in step
    operations  what is played: add yours there
    faults      what befalls the stores
    invariants  what holds after every step, and at the end
    views       the ways to read a run

`STATEFUL_MINUTES=30 pytest tests/stateful` is the long mode. It prints its seeds, and
`STATEFUL_SEED` takes one.
"""
