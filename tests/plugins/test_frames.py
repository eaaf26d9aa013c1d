import base64
import hashlib

import pytest

from sweepd.plugin._launcher.stream import FrameSplitter, stream_tag


def frame(words, content):
    body = f"0 data {words.format(len(content))} {hashlib.md5(content).hexdigest()}"
    return f"@{stream_tag('b')} {body} | {body}\n".encode() + base64.encodebytes(content)


@pytest.mark.parametrize(
    ("words", "content"),
    [
        ("log 0 raw ²", b"hi"),
        ("log x raw {}", b"hi"),
        ("log 0 hex {}", b"6z"),
        ("log 0 hex {}", b"\xa3"),
    ],
)
def test_a_frame_that_makes_no_sense_is_dropped(words, content):
    stream = frame(words, content) + frame("log 0 hex {}", b"6869")
    assert [each.content for each in FrameSplitter("b").feed(stream)] == [b"hi"]
