"""What clients rely on. After a release these may grow, but nothing in them may change."""

from tests.server.support import echo, get, serving

RUN = "/runs/{checkpoint_id}"
FINDING = "limit cursor id_contains target user since before"
ROUTES = {
    "GET /targets": "200",
    "POST /runs": "200 201 wait",
    "GET /runs": f"200 {FINDING} status conversation_id origin_id feedback label",
    f"GET {RUN}": "200 wait",
    f"GET {RUN}/events": "200 after kind last-event-id",
    f"POST {RUN}/resume": "200 wait",
    f"POST {RUN}/events/{{name}}": "202 wait",
    f"POST {RUN}/cancel": "200 wait",
    f"POST {RUN}/fork": "201",
    f"GET {RUN}/feedback": "200",
    f"POST {RUN}/feedback": "200",
    f"GET {RUN}/case": "200",
    f"GET {RUN}/steps": "200 offset limit after",
    f"GET {RUN}/step": "200 address attempt",
    f"POST {RUN}/step/try": "200",
    f"GET {RUN}/comparison": "200 to offset limit",
    f"GET {RUN}/nodes": "200",
    f"GET {RUN}/interrupts/{{interrupt_id}}": "200",
    f"GET {RUN}/mismatch": "200",
    "GET /interrupts": "200 limit cursor kind",
    "GET /conversations": f"200 {FINDING}",
    "GET /conversations/{conversation_id}/messages": "200",
    "GET /conversations/{conversation_id}/turns": "200 limit cursor",
    "POST /conversations/{conversation_id}/turns": "201",
    "POST /conversations/{conversation_id}/rewind": "200",
    "DELETE /conversations/{conversation_id}": "204",
    "GET /memories": "200 user",
    "DELETE /memories/{key}": "204 user",
    "DELETE /users/{user}": "204",
    "GET /sign-in": "200",
    "POST /sign-in": "200",
    "DELETE /sign-in": "200",
    "GET /health": "200",
    "POST /ag-ui/{target}": "200",
    "POST /mcp": "200",
}
SUMMARY = (
    "checkpoint_id target status conversation_id user labels origin_id created_at updated_at "
    "wake_at"
)
SHAPES = {
    "Start": "input target checkpoint_id conversation_id if_paused session labels",
    "Resume": "answers on_changed",
    "Cancel": "when timeout",
    "Fork": "at new_id",
    "SignIn": "token",
    "SignInState": "signed_in takes_token staff",
    "Targets": "targets",
    "Target": "name kind description input_schema output_schema graph layout",
    "OutlineLayout": "width height nodes lines inner",
    "LayoutBox": "x y width height",
    "LayoutLine": "edge path both_ways label",
    "Outline": "name nodes edges",
    "OutlineNode": "name kind step input_type output_type streams inner",
    "OutlineEdge": "source target type pick answer back checked",
    "RunPage": "runs next_cursor",
    "RunSummary": SUMMARY,
    "Run": f"{SUMMARY} input output stop_reason usage interrupts error",
    "InterruptState": "status answer actor at",
    "Blocker": "mismatch",
    "Invalid": "type_name message problems",
    "Problem": "path message",
    "InterruptPage": "interrupts next_cursor",
    "Interrupt": "id checkpoint_id target user kind info address answer_schema wake_at for_user",
    "ConversationPage": "conversations next_cursor",
    "ConversationSummary": "conversation_id user targets created_at updated_at",
    "Conversation": "messages",
    "TurnPage": "conversation turns next_cursor",
    "Turn": "position stopped messages run interrupts error",
    "NewTurn": "input target if_paused",
    "Comparison": "left right parts steps total",
    "ComparedRun": "run cost",
    "ComparedStep": "left right parts",
    "ComparedPart": "name differs left right",
    "Piece": "text differs",
    "GivenFeedback": "score comment",
    "Feedback": "score comment actor updated_at",
    "RunFeedback": "feedback",
    "Rewind": "to if_paused",
    "Memories": "memories",
    "Memory": "key text updated_at expires_at",
    "StepPage": "steps total running next_after has_more times_continued unsettled",
    "Step": "address kind status started_at finished_at duration_ms input input_is_partial output "
    "clipped usage retries error actor fell_back attempts has_request request",
    "Request": "model provider instruction tools options messages changes",
    "Changes": "since settings instruction added_tools changed_tools removed_tools added_messages "
    "removed_messages",
    "Try": "address attempt instruction",
    "Trial": "model reply error duration_ms",
    "Nodes": "nodes",
    "NodeTotals": "path kind status count total_ms max_ms retries usage",
    "Usage": "input_tokens output_tokens cached_tokens reasoning_tokens cache_write_tokens "
    "web_searches file_searches code_executions cache_write_1h_tokens",
    "Refused": "error",
    "Error": "type_name message",
}
STATUSES = "queued running interrupted completed cancelled failed crashed"


def outline(operation):
    statuses = sorted(operation["responses"].keys() - {"default"})
    names = [
        parameter["name"]
        for parameter in operation.get("parameters", ())
        if parameter["in"] != "path"
    ]
    return " ".join(statuses + names)


async def test_the_routes_and_their_json():
    async with serving(echo) as client:
        description = await get(client, "/openapi.json")
    routes = {
        f"{method.upper()} {path}": outline(operation)
        for path, operations in description["paths"].items()
        for method, operation in operations.items()
    }
    assert routes == ROUTES
    schemas = description["components"]["schemas"]
    assert {name: " ".join(schemas[name]["properties"]) for name in SHAPES} == SHAPES
    assert schemas["Run"]["properties"]["status"]["enum"] == STATUSES.split()
