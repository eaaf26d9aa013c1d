import pytest

from sweepd.model.sweep.axes import odd_rows


@pytest.mark.parametrize(
    ("rows", "positions"),
    [
        ("a,1 b,2 TOTAL:,3", [2]),
        ("a,1 Subtotal,1 b,2", [1]),
        ("a,1 b,2 ,3", [2]),
        ("a,1 b,2 Sum,3", [2]),
        ("a,x,1 b,y,2 Average,,1.5", [2]),
        ("a,1 b,2 Average,1.5", [2]),
        ("a,1 part,size b,2", [1]),
        ("a,1 part,2 mean,7", []),
        ("name,[ms] a,1 b,2", [0]),
        ("MiB,req/s 1,5 2,6", [0]),
        ("a,1 b,2 c,3", []),
        ("min,1 max,2 sum,7", []),
        ("a,auto b,2 c,4", []),
        ("a,1 b,2 c,", []),
        ("s,m l,xl", []),
        ("totalizer,1 totally,2", []),
        ("Total,1", []),
    ],
)
def test_only_rows_that_a_spreadsheet_adds_are_odd(rows, positions):
    columns = list(zip(*(row.split(",") for row in rows.split()), strict=True))
    assert [at for at, _ in odd_rows(columns, ["part", "size"])] == positions
