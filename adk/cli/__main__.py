"""`python -m adk.cli` is the same as `graphflow`."""

import sys

from adk.cli.main import main

sys.exit(main())
