from adk import ChatModelAgent, Runner
from graphflow.journal.blobs import digests_in
from graphflow.testing import ScriptedModel, tool_call
from tests.agents.support import in_order


def call(name, /, **arguments):
    return tool_call(name, arguments)


def write(path, content):
    return call("write_file", path=path, content=content)


def edit(path, old, new, **options):
    return call("edit_file", path=path, old_text=old, new_text=new, **options)


def read(path, **options):
    return call("read_file", path=path, **options)


def scripted(*turns):
    return ScriptedModel(in_order(*turns, "done"))


def runner_for(kit, *turns, **options):
    model = scripted(*turns)
    return Runner(ChatModelAgent(model=model, handlers=[kit], max_iterations=200, **options))


def results(run):
    return [message.text for message in run.messages if message.role == "tool"]


async def use(kit, *turns, **options):
    """What the model is told when it makes these calls."""
    return results(await runner_for(kit, *turns, **options).run("go"))


async def instruction_with(*handlers, **options):
    model = scripted()
    await Runner(ChatModelAgent(model=model, handlers=handlers, **options)).run("go")
    return "".join(
        message.text for message in model.requests[0].messages if message.role == "system"
    )


async def journal(runner, checkpoint_id):
    records = await runner.store.read(checkpoint_id)
    blobs = await runner.store.blobs(digests_in(records))
    return b"".join([*records, *blobs.values()])


def save(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def on_disk(folder):
    files = (entry for entry in folder.rglob("*") if entry.is_file() and not entry.is_symlink())
    return {entry.relative_to(folder).as_posix(): entry.read_bytes() for entry in files}


SAVED_AS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "bom-crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
}
