"""What the SQLite and PostgreSQL stores share.

A call passes through these layers, from the caller's event loop to the database:

- `store`: the async methods of `Store`. Each wraps its work in a `Job`.
- `pool`: threads that each own a connection, take jobs, and wake their callers.
- `connection`, in each database's package: connecting, transactions and faults.
- `statements`: the SQL for runs, with a subclass in each database's package. `conversations` and
  `items` have the rest, which is the same in both.
"""
