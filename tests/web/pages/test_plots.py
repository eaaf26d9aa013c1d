import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweepd.model.base.units import BASE_UNITS
from sweepd.web.pages.plots import Chart, Flag, order_axis, value_axis


@pytest.mark.parametrize(
    ("values", "unit", "ticks"),
    [
        ([0.012, 0.047], "seconds", "10 ms|20 ms|30 ms|40 ms|50 ms"),
        ([1.0001, 1.0003], "seconds", "1.0001 s|1.00015 s|1.0002 s|1.00025 s|1.0003 s"),
        ([2**20, 4 * 2**20], "bytes", "1 MiB|2 MiB|3 MiB|4 MiB"),
        ([12_500, 31_000], "1/s", "10k/s|15k/s|20k/s|25k/s|30k/s|35k/s"),
        ([1e9, 4e9], "bits/s", "1 Gbit/s|2 Gbit/s|3 Gbit/s|4 Gbit/s"),
        ([3000, 7000], "eggs", "3,000 eggs|4,000 eggs|5,000 eggs|6,000 eggs|7,000 eggs"),
        ([None], "count", "0|0.25|0.5|0.75|1"),
    ],
)
def test_ticks_are_round_in_the_unit_that_people_read(values, unit, ticks):
    assert "|".join(tick.text for tick in value_axis(values, unit).ticks) == ticks


def test_a_value_lies_at_the_tick_that_names_it():
    axis = value_axis([-0.02, 0.3], "ratio", signed=True)
    at = {tick.text: tick.at for tick in axis.ticks}
    assert [at["-10%"], at["0%"], at["+20%"]] == [axis.at(-0.1), axis.at(0), axis.at(0.2)]


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=4),
    st.sampled_from([*BASE_UNITS, "", "eggs"]),
)
def test_any_values_fit_an_axis_with_a_few_distinct_ticks(values, unit):
    axis = value_axis(values, unit)
    assert 2 <= len({tick.text for tick in axis.ticks}) == len(axis.ticks) <= 7
    places = [axis.at(value) for value in sorted(values)]
    assert places == sorted(places) and places[0] >= 0 and places[-1] <= 100


def test_a_long_row_names_a_few_and_always_the_last():
    ticks = order_axis([f"build-{n}" for n in range(1000)]).ticks
    assert len(ticks) == 4 and ticks[0].text == "build-999"
    assert order_axis(["only"]).ticks == [(50, "only")]


@pytest.mark.parametrize(
    ("form", "last"),
    [
        ("nightly-release-2026-{}", "…2026-199"),
        ("{}-nightly-release-candidate", "199-nightly…"),
        ("2026-12-25T10:{}:00.000Z", "…199:00.000Z"),
        ("averylongsinglewordbuild{}", "…ordbuild199"),
    ],
)
def test_long_names_keep_what_tells_them_apart(form, last):
    texts = [tick.text for tick in order_axis([form.format(n) for n in range(100, 200)]).ticks]
    assert (texts[0], len(set(texts))) == (last, 4)


def test_crowded_flags_give_up_their_words_and_a_phone_gives_up_more():
    axis = order_axis(list(map(str, range(100))))
    flags = [Flag(at, "+20.0% worse", "worse", "") for at in (40, 41, 42, 60)]
    captions = Chart(axis, "", axis, "", [], flags=flags).captions()
    assert [each and (each.row, each.is_wide) for each in captions] == [
        (0, False),
        (1, False),
        None,
        (0, True),
    ]
