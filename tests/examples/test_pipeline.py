from benchmarks.pipeline import measure


async def test_it_resumes_after_a_kill_and_then_fetches_only_what_has_changed(tmp_path):
    figures = await measure(1000, tmp_path)  # Which checks the index after each day.
    assert figures.downloaded_twice <= 16 and figures.listed_twice <= 2
    assert figures.second_day_downloads == 10
