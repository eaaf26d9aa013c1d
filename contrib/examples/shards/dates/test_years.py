import pytest
from years import is_leap


@pytest.mark.parametrize(("year", "leap"), [(1900, False), (2000, True), (2024, True)])
def test_leap_years(year, leap):
    assert is_leap(year) == leap
