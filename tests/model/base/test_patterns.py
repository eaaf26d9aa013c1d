import pytest

from sweepd.model.base.patterns import covers


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("*.txt", "a.txt", True),
        ("*.txt", "sub/a.txt", False),
        ("**/*.txt", "a.txt", True),
        ("**/*.txt", "x/y/a.txt", True),
        ("reports", "reports/a/b.xml", True),
        ("./reports/", "reports/a.xml", True),
        ("report", "reports/a.xml", False),
        ("a[1].txt", "a[1].txt", True),
    ],
)
def test_covers(pattern, name, expected):
    assert covers(pattern, name) is expected
