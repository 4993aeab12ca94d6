import pytest

from adk import ChatModelAgent, Runner
from graphflow import DefinitionError, tool
from graphflow.testing import ScriptedModel
from middleware import HistoryTrimming, Skills, Summarization, ToolResultReduction
from tests.toolkits.support import SAVED_AS, call, instruction_with, save, use

TEA = """---
name: tea
description: >
  Brew 绿茶, {always}
  at 80 °C.
metadata:
  version: 1
---

Warm the pot.
---
Then pour.
"""
BODY = "Warm the pot.\n---\nThen pour."


def skill(name, **arguments):
    return call("skill", name=name, **arguments)


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("file", ["SKILL.md", "skill.MD"])
async def test_only_the_description_is_shown_until_a_skill_is_loaded(tmp_path, saved, file):
    skills = Skills(save(tmp_path, {f"茶/{file}": saved(TEA), "README.md": "", "misc/x": ""}))
    instruction = await instruction_with(skills, instruction="Be kind.")
    assert instruction.startswith("Be kind.\n\n") and "pot" not in instruction
    assert instruction.endswith("\n- tea: Brew 绿茶, {always} at 80 °C.")
    assert await use(skills, [skill("tea"), skill("Tea")]) == [BODY, BODY]


async def test_front_matter_that_was_pasted_with_no_break_spaces(tmp_path):
    pasted = TEA.replace(" ", "\xa0").replace("---\n", "---\xa0\n", 2)
    skills = Skills(save(tmp_path, {"SKILL.md": pasted}))
    assert (await instruction_with(skills)).endswith("\n- tea: Brew 绿茶, {always} at 80 °C.")
    assert await use(skills, skill("tea")) == [BODY.replace(" ", "\xa0")]


async def test_the_body_is_read_when_it_is_asked_for(tmp_path):
    skills = Skills(save(tmp_path, {"SKILL.md": TEA}))
    save(tmp_path, {"SKILL.md": TEA.replace("Warm", "Rinse")})
    assert (await use(skills, skill("tea")))[0].startswith("Rinse")


async def test_a_skills_own_files_can_be_read_and_no_others(tmp_path):
    save(tmp_path, {"tea/SKILL.md": TEA, "tea/more/times.md": "3 min\r\n", "private": "x"})
    (tmp_path / "tea/link").symlink_to("../private")
    calls = [
        skill("tea", file=file_name) for file_name in ("", "more/times.md", "../private", "link")
    ]
    loaded, times, *refused, unknown = await use(Skills(tmp_path), [*calls, skill("../tea")])
    assert loaded.startswith(BODY) and loaded.endswith(":\nSKILL.md\nmore/times.md")
    assert times == "3 min\n" and unknown.endswith("The skills are: tea.")
    assert all(text.endswith("leads out of the workspace.") for text in refused)


@pytest.mark.parametrize("value", ["true", "True  # Only by hand.", '"yes"'])
async def test_a_skill_that_is_not_for_the_model_is_neither_listed_nor_loaded(tmp_path, value):
    text = "---\ndescription: Do it.\ndisable-model-invocation: {}\n---\nSteps."
    files = {"a/deploy": value, "b/deploy": "false", "b/tea": "false"}
    save(tmp_path, {f"{name}/SKILL.md": text.format(flag) for name, flag in files.items()})
    skills = Skills(tmp_path / "a", tmp_path / "b")
    assert (await instruction_with(skills)).endswith("follow it:\n- tea: Do it.")
    assert (await use(skills, skill("deploy")))[0].endswith("The skills are: tea.")
    assert await instruction_with(Skills(tmp_path / "a"), instruction="Hi.") == "Hi."


async def test_several_folders_and_a_name_from_the_folder(tmp_path):
    save(tmp_path, {"a/tea/SKILL.md": TEA, "b/coffee/SKILL.md": "---\nDescription: no\n---"})
    skills = Skills(tmp_path / "a", tmp_path / "b/coffee", tmp_path / "a/tea")
    assert (await instruction_with(skills)).endswith("80 °C.\n- coffee: no")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no SKILL.md"),
        ({"a/SKILL.md": "Just text."}, r"a.SKILL\.md is not a valid skill.*front matter"),
        ({"a/SKILL.md": "---\nname: a\n---\n"}, "`description:`"),
        ({"a/SKILL.md": "---\ndescription: [a]\n---\n"}, "`description:`"),
        ({"a/SKILL.md": TEA.encode("utf-16-le")}, "not utf-8 text"),
        ({"a/SKILL.md": TEA + "x" * 200_000}, "max_bytes"),
    ],
)
def test_a_bad_skill_is_named_at_once(tmp_path, files, message):
    with pytest.raises(DefinitionError, match=message):
        Skills(save(tmp_path, files))


@pytest.mark.parametrize(
    ("front_matter", "listed"),
    [
        (f"description: {'x' * 1025}", f"a: {'x' * 1025}"),
        (f"name: {'N' * 65}\ndescription: Brew.", f"{'N' * 65}: Brew."),
        ("name:\ndescription: Brew.", "a: Brew."),
        (
            "name: 'b'\ndescription: Use when: asked\n  twice\n# Why\nx: y",
            "b: Use when: asked twice",
        ),
        ('description: "Tea" or `coffee`', 'a: "Tea" or `coffee`'),
        ("description: >\n  Brew\n  tea.\nargument-hint: [kind] [cups]", "a: Brew tea."),
    ],
    ids=["long", "long-name", "no-name", "colon", "quotes", "unused-field"],
)
async def test_front_matter_as_people_type_it(tmp_path, front_matter, listed):
    skills = Skills(save(tmp_path, {"a/SKILL.md": f"---\n{front_matter}\n---\n"}))
    assert (await instruction_with(skills)).endswith(f":\n- {listed}")


async def test_what_cannot_be_used_is_named_and_the_rest_is_loaded(tmp_path, caplog):
    files = {"a/SKILL.md": TEA, "bare/SKILL.md": "Text.", "old/SKILL.md": b"\xe9"}
    top = save(tmp_path / "skills", {**files, "twin/SKILL.md": TEA.replace("Warm", "Rinse")})
    (top / "link").symlink_to(tmp_path)
    assert await use(Skills(top), skill("tea")) == [BODY]
    reasons = {"bare": "description", "link": "link out", "old": "utf-8", "twin": "both named"}
    for (name, reason), line in zip(reasons.items(), caplog.messages, strict=True):
        assert line.startswith(str(top / name)) and reason in line


async def test_skills_are_found_in_group_folders(tmp_path, caplog):
    folders = "blank", "drinks/hot/tea", "blank/example", "node_modules/x", ".git/y"
    save(tmp_path, {f"{folder}/SKILL.md": "---\ndescription: Do.\n---" for folder in folders})
    (tmp_path / "drinks/cycle").symlink_to("..")
    assert (await instruction_with(Skills(tmp_path))).endswith(":\n- blank: Do.\n- tea: Do.")
    assert caplog.messages == []


@pytest.mark.parametrize(
    "shortening",
    [
        lambda: ToolResultReduction(clear_above_tokens=100, max_chars=500),
        lambda: HistoryTrimming(max_messages=4),
        lambda: Summarization(ScriptedModel(["Summary."] * 9), max_messages=4),
    ],
    ids=["clearing", "trimming", "summary"],
)
async def test_one_copy_of_a_loaded_skill_outlives_a_shortened_history(tmp_path, shortening):
    @tool
    def page() -> str:
        """Read a page."""
        return "entry " * 400

    body = "Never boil the leaves. " * 40 + "Pour."
    skills = Skills(save(tmp_path, {"tea/SKILL.md": f"---\ndescription: Tea.\n---\n{body}"}))
    loads = [skill("tea"), skill("Tea"), "Loaded."]
    model = ScriptedModel([*loads, call("page"), call("page"), call("page"), "Done."])
    runner = Runner(ChatModelAgent(model=model, tools=[page], handlers=[skills, shortening()]))
    for text in ("Tea?", "Go on."):
        await runner.run(text, conversation_id="c")
    _, *history = model.requests[-1].messages
    texts = [message.text for message in history]
    assert texts.count(body) == 1 and sum("entry" in text for text in texts) < 3
    assert history[0].role == "user"


async def test_a_skill_linked_from_elsewhere_has_to_be_listed_itself(tmp_path):
    save(tmp_path, {"elsewhere/SKILL.md": TEA})
    (save(tmp_path / "skills", {}) / "tea").symlink_to("../elsewhere")
    with pytest.raises(DefinitionError, match="is a link out of"):
        Skills(tmp_path / "skills")
    assert await use(Skills(tmp_path / "skills/tea"), skill("tea")) == [BODY]
