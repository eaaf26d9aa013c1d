from hypothesis import given
from hypothesis import strategies as st

from sweepd.model.base.masking import mask
from sweepd_plugins.executors.supervisor.log import Masker

words = st.text("abc", min_size=1, max_size=5).map(str.encode)


@given(st.lists(words), st.lists(words, min_size=1, max_size=3))
def test_chunking_changes_nothing_in_either_masker(chunks, secrets):
    whole = b"".join(mask([b"".join(chunks)], secrets))
    live = Masker(secrets)
    assert b"".join(mask(chunks, secrets)) == whole
    assert b"".join(map(live.feed, [*chunks, b""])) == whole
    assert not any(secret in whole for secret in secrets)
