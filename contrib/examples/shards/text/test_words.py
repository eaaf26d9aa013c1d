import pytest
from words import count_words


@pytest.mark.parametrize("gap", [" ", "  ", "\t", "\n"], ids=["space", "spaces", "tab", "newline"])
@pytest.mark.parametrize("count", [0, 3])
def test_any_white_space_parts_words(gap, count):
    assert count_words(gap.join(["word"] * count)) == count
