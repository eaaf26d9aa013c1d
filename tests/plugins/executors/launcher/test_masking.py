import random

from sweepd.plugin import launcher
from sweepd.plugin._internal import mask, spellings
from tests.support.daemon import wait_for
from tests.support.launcher import log_of, make_batch

SECRETS = {"SHORT": "hunter2", "LONG": "hunter2.*[µ]\\", "LINES": "top\nbottom"}
NAMES = dict.fromkeys(SECRETS, "name")


def test_the_launcher_masks_as_the_daemon_would(image):
    chance = random.Random(1)
    words = [*map(str.encode, SECRETS.values()), b"hunter", b"top\n", b"\0", b"\xff", b"\n", b"x"]
    texts = [b"".join(chance.choices(words, k=2000)) for _ in range(4)]
    texts += [b"\0hunter2", b"\xffhunter2\0", b"nothing to hide: hunter"]
    # A secret on each side of the end of the first chunk, and across it.
    texts += [b"x" * (262144 + shift) + b"hunter2" + b"y" * 300_000 for shift in (124, 252, 259)]
    for number, text in enumerate(texts):
        (image.folder / f"{number}.txt").write_bytes(text)
    tasks = [["cat", f"{image.folder}/{number}.txt"] for number in range(len(texts))]
    results = image.run(make_batch(*tasks, secrets=NAMES), env=SECRETS)
    hidden = [value.encode() for value in SECRETS.values()]
    assert [log_of(x) for x in results] == [b"".join(mask([text], hidden)) for text in texts]


def test_a_secret_printed_in_two_goes_never_shows_in_the_live_log(image):
    gate = image.folder / "gate"
    script = f"printf 'key: hun'; until [ -e {gate} ]; do sleep 0.05; done; echo ter2"
    batch = make_batch(script=script, secrets={"SHORT": "name"})
    process = image.start(batch, env=SECRETS)
    assert wait_for(lambda: b"".join(image.read(batch).log(0, 0))) == b"key: "
    gate.touch()
    process.wait(60)
    [result] = image.results(batch, launcher.JobEnd("succeeded"))
    assert log_of(result) == b"key: ***\n"


def test_output_json_and_a_transports_own_token_are_masked(image):
    batch = make_batch(
        script='printf "[%s]" $KEY $TOKEN | tee "$SWEEPD_OUT/output.json"',
        secrets={"KEY": "name"},
        outputs=["*"],
    )
    transport = launcher.Transport(on_task=lambda task: "export TOKEN=t0ken", masked=["TOKEN"])
    [result] = image.run(batch, transport, env={"KEY": "saved-with-newline\n"})
    assert log_of(result) == (result.outputs / "output.json").read_bytes() == b"[***][***]"


def test_if_masking_breaks_nothing_is_sent_and_the_log_says_so(image):
    batch = make_batch(script='echo "$SHORT" | tee "$SWEEPD_OUT/output.json"', secrets=NAMES)
    [result] = image.run(batch, launcher.Transport(prelude="awk() { return 2; }"), env=SECRETS)
    assert (result.outcome, result.log_incomplete, result.outputs) == ("failed", True, None)
    assert b"hunter" not in log_of(result)


def test_masked_text_takes_no_more_of_the_stream_than_plain_text(image):
    (image.folder / "text").write_bytes(text := b"hunter2 " + b"x" * 200_000)
    image.run(make_batch(["cat", f"{image.folder}/text"], secrets=NAMES), env=SECRETS)
    assert image.stream.stat().st_size < 1.4 * len(text)


def test_output_files_are_masked_before_they_leave_the_job(image):
    script = f"""cd "$SWEEPD_OUT"; mkdir -p a/.b; echo plain >plain
        echo "$SHORT" >{image.folder}/kept
        printf '\\0%s!' "$LINES" >"a/.b/it's"; chmod 555 a/.b/*; ln {image.folder}/kept linked"""
    [result] = image.run(make_batch(script=script, secrets=NAMES, outputs=["*"]), env=SECRETS)
    files = {x.name: x.read_bytes() for x in result.outputs.rglob("*") if x.is_file()}
    assert files == {"plain": b"plain\n", "it's": b"\0***!", "linked": b"***\n"}
    assert (result.outputs / "a/.b/it's").stat().st_mode & 0o100
    assert (image.folder / "kept").read_text() == "hunter2\n"


def test_output_files_that_cannot_be_masked_stay_behind(image):
    batch = make_batch(script='echo "$SHORT" >"$SWEEPD_OUT/key"', secrets=NAMES, outputs=["*"])
    [result] = image.run(batch, launcher.Transport(prelude="awk() { return 2; }"), env=SECRETS)
    assert (result.outcome, result.outputs) == ("failed", None)


def test_a_job_masks_the_same_encodings_as_the_daemon(image):
    values = {
        "ODD": "p@ss wörd/\"<&>'+\\\t~!😀?>>",
        "WIDE": "dummy_" + "0123456789" * 9,
        "PIN": "a b",
    }
    hidden = [value.encode() for value in values.values()]
    text = b"".join(b"[%s]\n" % each for each in spellings(hidden))
    (image.folder / "text").write_bytes(text)
    batch = make_batch(["cat", f"{image.folder}/text"], secrets=dict.fromkeys(values, "name"))
    [result] = image.run(batch, env=values)
    assert log_of(result) == b"[***]\n" * len(spellings(hidden))
