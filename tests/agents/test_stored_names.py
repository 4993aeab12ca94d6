from pathlib import Path

from tests.agents.stored_names import listing

PINNED = Path(__file__).parents[1] / "data" / "stored-names.txt"


async def test_handlers_toolkits_and_teams_store_the_names_of_format_1(tmp_path):
    assert await listing(tmp_path) == PINNED.read_text(encoding="utf-8").splitlines()
