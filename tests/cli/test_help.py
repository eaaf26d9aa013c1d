import click
from click.testing import CliRunner

from sweepd.cli.main import sweepd


def test_help_gives_each_command_one_whole_line_under_its_job():
    text = CliRunner().invoke(sweepd, ["--help"], terminal_width=78).output
    lines = text[text.index("Get an answer:") :].splitlines()
    rows = [line for line in lines if line.startswith(" ")]
    context = click.Context(sweepd)
    assert [row.split()[0] for row in rows] == sweepd.list_commands(context)
    assert all(row.endswith(".") and not row.endswith("...") for row in rows)
    assert all(sweepd.get_command(context, name) for name in sweepd.list_commands(context))
