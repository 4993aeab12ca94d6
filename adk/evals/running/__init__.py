"""The parts of `adk.evals` that need pydantic-evals."""

from importlib.util import find_spec

if find_spec("pydantic_evals") is None:
    raise ImportError(
        'Evals need pydantic-evals. In a clone of Graphflow, run: pip install ".[evals]"'
    )
