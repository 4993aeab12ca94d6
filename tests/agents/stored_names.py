"""The names that stock handlers, toolkits and teams store: addresses, kinds, cells and data keys.

`tests/data/stored-names.txt` is what `python -m tests.agents.stored_names` printed with the
packages of 83135ed. A stored run finds its steps and its data by these names.
"""

import json
import tempfile
from pathlib import Path

import anyio

from adk import ChatModelAgent, DeepAgent, MemoryStore, Runner
from adk.toolkits import LocalFiles, Shell
from graphflow.testing import ScriptedModel, tool_call
from graphflow.values.delta import patch  # Cells are stored as deltas, and have no public reader.
from tests.middleware.scenarios import SCENARIOS, advance
from tests.teams.patterns import PATTERNS, Models, worker


async def names_in(store, id):
    names, cells = set(), {}
    for raw in await store.read(id):
        record = json.JSONDecoder().raw_decode(raw[raw.index(b"{") :].decode())[0]
        if record["type"] == "update":
            cell = record["cell"]
            cells[cell] = patch(cells.get(cell, {}), record["delta"])
            keys = cells[cell] if isinstance(cells[cell], dict) else [cells[cell]]
            names |= {f"cell {cell} {key}" for key in keys}
        elif "address" in record:
            kind = "started" if record["type"] == "started" else record.get("kind", record["type"])
            names.add(f"{kind} {record['address']}")
    return sorted(names)


def deep_agent(**toolkits):
    calls = [
        tool_call("write_todos", {"todos": [{"id": "1", "content": "Write."}]}),
        tool_call("write_file", {"path": "a.txt", "content": "one"}),
        tool_call("edit_file", {"path": "a.txt", "old_text": "one", "new_text": "two"}),
        tool_call("execute", {"command": "true"}),
        tool_call("task", {"agent": "general", "request": "Check."}),
    ]
    return DeepAgent(model=ScriptedModel([*calls, "Checked.", "Done."]), **toolkits)


async def listing(folder):
    runs, store = [], MemoryStore()
    for name in SCENARIOS:
        place = "wrap_model" if name == "failover" else None
        for _ in range(9):
            await advance(folder, store, name, place)
        runs.append(f"{name} {place}")
    targets = {
        "memory files": deep_agent(),
        "local files": deep_agent(files=LocalFiles(folder), shell=Shell(folder, approval=False)),
    }
    for pattern in PATTERNS:
        targets[pattern.__name__] = pattern("team", worker(models := Models()), models)
    targets["output key"] = ChatModelAgent(
        model=ScriptedModel(["Hi."]), instruction=lambda ctx: "Greet.", output_key="greeting"
    )
    for name, target in targets.items():
        await Runner(target, store=store).run("go", checkpoint_id=name)
    return [f"{id}: {name}" for id in [*runs, *targets] for name in await names_in(store, id)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(*anyio.run(listing, Path(folder)), sep="\n")
