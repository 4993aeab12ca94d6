import pytest

from adk.evals import load_cases
from tests.console.shop import a_day, server_after

pytestmark = pytest.mark.services


def test_a_run_is_downloaded_as_a_case(open_console, tmp_path):
    console = open_console(server_after(a_day))
    page = console.page
    page.get_by_role("link", name="ann-where", exact=True).click()
    with page.expect_download() as downloading:
        console.button("Save as a case").click()
    download = downloading.value
    download.save_as(tmp_path / download.suggested_filename)

    [case] = load_cases(tmp_path / "ann-where.yaml").cases
    assert case.metadata["recording"]["checkpoint_id"] == case.name == "ann-where"
    assert case.metadata["feedback"] == [{"score": 0, "comment": "It only repeats my question."}]
