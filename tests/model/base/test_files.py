import os
import socket
from pathlib import Path

import pytest

from sweepd.model.base.errors import Refused
from sweepd.model.base.files import (
    decode_text,
    parse_csv,
    parse_toml,
    read_file,
    read_text,
    split_lines,
)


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_names_the_encoding(encoding):
    assert decode_text("\ufeffé𝄞\n".encode(encoding), "f") == "é𝄞\n"


@pytest.mark.parametrize(
    "data", ["a".encode("utf-16-le"), "a".encode("utf-32"), b"\xff\xfea", b"\xef\xbb\xbf\xe9"]
)
def test_no_other_encoding_is_guessed(data):
    with pytest.raises(Refused, match="not UTF-8"):
        decode_text(data, "f")


@pytest.mark.parametrize("part", ["a.", '"a".', "'#' . ", '"\\"".', '"".'])
@pytest.mark.parametrize(
    "form",
    [
        "%s = 1",
        "[%s]",
        "[[ %s ]]",
        "x = { %s = 1 }",
        "%s",
        "x = ['''a'''', \"\"\"\\\"\"\"\"\", '\\', { %s = 1 }]",
    ],
)
def test_a_key_of_many_parts_is_refused_before_it_is_parsed(form, part):
    with pytest.raises(Refused, match="line 2: nested deeper"):
        parse_toml("# it's\n" + form % (part * 20_000 + "z"), "s.toml")


@pytest.mark.parametrize(
    "form", ["x = '%s'", 'x = "\\"%s"', "x = '''\n%s'''", 'x = [\n["""\n""%s"""]]', "'%s' = 1"]
)
def test_dots_in_text_and_comments_are_not_keys(form):
    dots = "a." * 100
    assert dots in str(parse_toml(f"# {dots}\n{form % dots}", "s.toml"))


def test_the_deepest_key_is_read():
    assert parse_toml("a." * 31 + "a = 1", "s.toml")


def test_very_many_tables_are_refused_but_not_very_many_rows(monkeypatch):
    monkeypatch.setattr("sweepd.model.base.files.MAX_TABLE_NAMES", 10)
    for form in ("[t%d]\n", "t%d.a = 1\n"):
        with pytest.raises(Refused, match="limit of 10 tables"):
            parse_toml("".join(form % n for n in range(11)), "s.toml")
    assert len(parse_toml("[[matrix.row]]\na = 1.5\n" * 11, "s.toml")["matrix"]["row"]) == 11


def test_only_a_commands_own_argument_may_be_a_pipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    os.symlink("pipe", "link")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    for name in ("pipe", "link", "socket", "/dev/zero"):
        with pytest.raises(Refused, match=f"{name}: cannot read it: it is a pipe, socket or dev"):
            read_text(Path(name), read=read_file)
    assert read_file(Path(os.devnull)) == b""
    out, into = os.pipe()
    os.write(into, b"a = 1")
    os.close(into)
    assert read_text(Path(f"/dev/fd/{out}")) == "a = 1"
    os.close(out)
