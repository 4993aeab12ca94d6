"""`conversations`: listing, showing, rewinding, erasing and pruning them."""

from argparse import Namespace

from adk.cli.backend import open_client
from adk.cli.exits import CommandError, Exit
from adk.cli.terminal.prompts import local_time
from adk.cli.terminal.screen import Screen, brief
from graphflow.errors import InvalidValueError
from graphflow.messages.answers import shown_message


async def list_conversations(args: Namespace, screen: Screen) -> Exit:
    """List conversations, the one with the latest activity first."""
    async with open_client(args) as client:
        found = await client.conversations(
            user=args.user,
            target=args.target,
            id_contains=args.id,
            since=args.since,
            before=args.before,
            limit=args.limit + 1,
            cursor=args.cursor,
        )
    page = found[: args.limit]
    rows = ((item.conversation_id, item.user or "", local_time(item.updated_at)) for item in page)
    screen.table(("ID", "USER", "UPDATED"), rows)
    if len(found) > args.limit:
        screen.note(f"For older conversations, add --cursor {page[-1].cursor}", "dim")
    return Exit.OK


async def show(args: Namespace, screen: Screen) -> Exit:
    """List a conversation's messages with their ids, the oldest first."""
    async with open_client(args) as client:
        messages = await client.messages(args.conversation)
    rows = []
    for message in map(shown_message, messages):
        calls = " ".join(f"[{call.name}]" for call in message.tool_calls)
        rows.append((message.id, message.role, brief(message.text or calls, 60)))
    screen.table(("ID", "ROLE", "TEXT"), rows)
    return Exit.OK


async def rewind(args: Namespace, screen: Screen) -> Exit:
    """Drop a message of a conversation, and all later ones. `show` lists their ids."""
    async with open_client(args) as client:
        try:
            count = len(await client.rewind(args.conversation, to=args.to))
        except InvalidValueError as error:
            raise CommandError(f"{error} `graphflow conversations show` lists the ids.") from None
    screen.result(f"Dropped {count} message{'s' * (count != 1)}.")
    return Exit.OK


async def delete(args: Namespace, screen: Screen) -> Exit:
    """Stop a conversation's runs, and erase it with its runs and their forks."""
    id = args.conversation
    async with open_client(args) as client:
        found = await client.store.conversations(conversation_id=id)
        await client.delete_conversation(id)
    screen.result(f"Erased conversation {id}." if found else f"The store has no conversation {id}.")
    return Exit.OK


async def prune(args: Namespace, screen: Screen) -> Exit:
    """Delete the conversations that have been idle long enough, unless a run is unfinished."""
    async with open_client(args) as client:
        count = await client.prune_conversations(older_than=args.older_than)
    screen.result(f"Deleted {count} conversation{'s' * (count != 1)}.")
    return Exit.OK
