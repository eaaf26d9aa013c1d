import pytest

from sweepd.model.base.errors import Refused
from sweepd.model.base.files import decode_text, parse_csv, parse_toml, read_text, split_lines


def table(data):
    names, rows = parse_csv(decode_text(data, "p.csv"), "p.csv")
    return [dict(zip(names, row, strict=True)) for _, row in rows]


@pytest.mark.parametrize(
    "data",
    [
        "city,n\nZürich,007\nA b,2\n".encode(),
        "city,n\r\nZürich,007\r\nA b,2".encode("utf-8-sig"),
        "city\tn\r\nZürich\t007\r\nA b\t2\r\n".encode("utf-16"),
        "city;n\rZürich;007\rA b;2\r".encode(),
        'sep=;\n"city";"n"\n"Zürich";007\n"A b";2\n'.encode(),
        "\n,\ncity,n,,\n\nZürich,007,,\n,,,\nA b,2,,\n\n".encode(),
        "city, n\nZürich, 007\nA b, 2\n".encode(),
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(data):
    assert table(data) == [{"city": "Zürich", "n": "007"}, {"city": "A b", "n": "2"}]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("city\nZürich\n".encode("cp1252"), "line 2 is not UTF-8"),
        (b"a,b;c\n1,2;3\n", "use one separator"),
        (b"a,b\n1,5,2\n", "line 2 has 3 cells"),
        (b"a,b\n1\n", "line 2 has 1 cells"),
        (b"a,a\n1,2\n", "two columns"),
        (b'a,b\n"1,2\n', "check its quotes"),
        (b"\n\n", "is empty"),
    ],
)
def test_an_ambiguous_csv_is_refused_with_its_cause(data, cause):
    with pytest.raises(Refused, match=f"p.csv: .*{cause}"):
        table(data)


def test_lines_lose_only_their_endings():
    assert split_lines("a b\r\n\r\n  \n c\rd\x0ce") == ["a b", " c", "d\x0ce"]


def test_a_script_saved_on_windows_has_no_carriage_returns():
    assert parse_toml("\ufeffs = '''\r\na\r\nb'''\r\n", "s.toml") == {"s": "a\nb"}


@pytest.mark.parametrize("depth", [40, 5000])
def test_deep_nesting_is_refused(depth):
    with pytest.raises(Refused, match="nested deeper"):
        parse_toml(f"a = {'[' * depth}{']' * depth}", "s.toml")


def test_a_large_file_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "s.toml").open("wb") as file:
        file.truncate(2**33)
    with pytest.raises(Refused, match="limit of 4 MiB"):
        read_text(tmp_path / "s.toml")
