from pathlib import Path

from tests.agents.stored_names import listing

PINNED = Path(__file__).parents[1] / "data" / "stored-names.txt"


async def test_handlers_toolkits_and_teams_store_the_names_of_format_1(tmp_path):
    # Each Failover now has its own key. tests/middleware/test_format_1.py resumes the shared one.
    pinned = PINNED.read_text(encoding="utf-8").replace(" :failover\n", " :Failover\n")
    assert sorted(await listing(tmp_path)) == sorted(pinned.splitlines())
