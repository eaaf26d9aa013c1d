import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweepd.model.base.masking import mask, mask_in_place
from sweepd_plugins.executors.supervisor.files import Masker

words = st.text("abc", min_size=1, max_size=5).map(str.encode)


@given(st.lists(words), st.lists(words, min_size=1, max_size=3))
def test_chunking_changes_nothing_in_either_masker(chunks, secrets):
    whole = b"".join(mask([b"".join(chunks)], secrets))
    live = Masker(secrets)
    assert b"".join(mask(chunks, secrets)) == whole
    assert b"".join(map(live.feed, [*chunks, b""])) == whole
    assert not any(secret in whole for secret in secrets)


ODD = 'p@ss wörd/"<&>+\\?>>'
ENCODINGS = {
    "json": json.dumps,
    "json as UTF-8": lambda text: json.dumps(text, ensure_ascii=False),
    "percent": lambda text: quote(text, safe=""),
    "path": quote,
    "form": quote_plus,
    "html": html.escape,
    "hex": lambda text: text.encode().hex(),
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "base64 for URLs": lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
}


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
@pytest.mark.parametrize("before", ["", "a", "a:"])
def test_an_encoded_secret_is_masked_inside_other_text(encode, before):
    masked = b"".join(mask([encode(f"{before}{ODD}.").encode()], [ODD.encode()]))
    assert b"***" in masked and len(masked) <= 12


def test_base64_that_is_cut_into_lines_is_masked():
    token = b"dummy_" + b"0123456789" * 9
    assert b"".join(mask([base64.encodebytes(token + b"\n")], [token])) == b"***\n***Cg==\n"


def test_masking_in_place_keeps_offsets_and_withholds_half_a_secret():
    chunks, secrets = [b"<hun", b"ter2> hunt"], [b"hunter2"]
    assert b"".join(mask_in_place(chunks, secrets)) == b"<*******> hunt"
    assert b"".join(mask_in_place(chunks, secrets, is_whole=False)) == b"<*******> "
