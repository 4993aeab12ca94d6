"""The route that gives a run as a case. The server writes no file: its caller saves the text."""

import json
from typing import Any

import anyio.to_thread
from fastapi import APIRouter, Response

from adk.evals.files import as_yaml
from adk.evals.saving import case_of
from adk.server.errors import ApiError
from adk.server.http.dependencies import RunDep, StaffService
from graphflow.journal.log import RunLog
from graphflow.values.answers import SHOWN_BY
from graphflow.values.loaded import HiddenByShape

router = APIRouter()
_YAML = "application/yaml"
_HAS_HIDDEN_PARTS = (
    "A case of this run would hold fields that their types hide from clients. Save it where you "
    "can read the store, with `graphflow runs save`."
)


@router.get(
    "/runs/{checkpoint_id}/case", response_class=Response, responses={200: {"content": {_YAML: {}}}}
)
async def get_case(service: StaffService, run: RunDep) -> Response:
    """A file for `graphflow eval` that has this run, with its recording, as its one case."""
    case = await case_of(service.client, run.id)
    log = await RunLog.read(service.client.store, run.id)
    if await anyio.to_thread.run_sync(_has_hidden_parts, case["metadata"]["recording"], log):
        raise ApiError(409, "HiddenFields", _HAS_HIDDEN_PARTS)
    return Response(await anyio.to_thread.run_sync(as_yaml, {"cases": [case]}), media_type=_YAML)


def _has_hidden_parts(recording: dict[str, Any], log: RunLog) -> bool:
    """A rehearsal needs values whole, so their hidden parts cannot just be left out."""
    recorded = {call["address"] for call in recording.get("calls", ()) if call.get("result")}
    results = (record for record in log.records if record["type"] == "done")
    return (
        "shown" in log.start
        or any("shown" in result and result["address"] in recorded for result in results)
        or SHOWN_BY in json.dumps(recording)
        # A state, a session, a child run and a run of format 1 have no "shown" here.
        or HiddenByShape().without_hidden(recording) != recording
    )
