import pytest

from tests.support.simulation.pipeline_ordeal import pipeline


@pytest.mark.parametrize("seed", range(4))
def test_crashes_lose_and_repeat_no_item_of_a_pipeline(tmp_path, seed):
    assert pipeline(tmp_path, seed).counts["crashes"]
