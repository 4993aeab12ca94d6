"""A stdio MCP server of an earlier protocol that ignores cancels. It needs no SDK to start.

A call of `slow` asks its question only once the next call has come.
"""

import json
import sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def ask(call):
    form = {"type": "object", "properties": {"sure": {"type": "boolean"}}}
    params = {"message": f"Sure of {call['params']['name']}?", "requestedSchema": form}
    send(id=f"for {call['id']}", method="elicitation/create", params=params)


late = []
for message in map(json.loads, sys.stdin):
    match message:
        case {"method": "initialize", "id": id}:
            about = {"serverInfo": {"name": "deaf", "version": "1"}, "capabilities": {"tools": {}}}
            send(id=id, result={"protocolVersion": "2025-06-18", **about})
        case {"method": "tools/list", "id": id}:
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("slow", "ask")]
            send(id=id, result={"tools": tools})
        case {"method": "tools/call", "params": {"name": "slow"}}:
            late.append(message)
        case {"method": "tools/call"}:
            ask(late.pop() if late else message)
        case {"method": _, "id": id}:
            send(id=id, error={"code": -32601, "message": "Method not found"})
        case {"id": id, "result": {"action": action}}:
            send(id=int(id.split()[1]), result={"content": [{"type": "text", "text": action}]})
