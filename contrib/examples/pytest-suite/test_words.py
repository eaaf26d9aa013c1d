"""Ordinary benchmarks for pytest-benchmark. They know nothing of sweepd."""

import pytest
import words


@pytest.fixture
def text():
    return "Lazy dogs watch the quick fox jump over other dogs " * 50


def test_count_stems(benchmark, text):
    assert benchmark(words.count_stems, text)["dog"] == 100


def test_longest(benchmark, text):
    assert benchmark(words.longest, text) == "watch"


@pytest.mark.parametrize("width", [20, 80])
def test_wrap(benchmark, text, width):
    assert len(benchmark(words.wrap, text, width)) > 1
