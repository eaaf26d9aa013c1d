import re

import pytest

from sweepd.testing.parser import ParserContract
from tests.support.parser_docs import PAGE, fresh_page


def test_the_list_of_parsers_is_fresh():
    assert PAGE.read_text() == fresh_page(), "run: python -m tests.support.parser_docs"


class TestTheExampleParser(ParserContract):
    @pytest.fixture
    def parser(self):
        plugin = {}
        exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], plugin)
        return plugin["register_parsers"]()[0]

    @pytest.fixture
    def good_logs(self):
        return [b"query join took 12.5 ms\nquery scan took 1.25 s\nall queries passed\n"]

    @pytest.fixture
    def bad_logs(self):
        return [b"query join took 12.5 ms\n"]
