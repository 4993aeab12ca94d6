"""The store that $STORE describes, for the command's `--store module:attribute`."""

import json
import os

from adk.stores import PostgresStore, SQLiteStore

address, options = json.loads(os.environ["STORE"])
store = (PostgresStore if "://" in address else SQLiteStore)(address, **options)
