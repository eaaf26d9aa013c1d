import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("pages-tuning")

COST = "metrics.cost = { regex = 'cost=(\\S+)', better = 'lower' }\n"
SIZE = "metrics.size = { regex = 'size=(\\S+)', better = 'lower' }\n"


def show(page, site, text):
    assert page.goto(f"{site.url}/runs/{site.run(text)['id']}").ok


def places(dots):
    return [[float(dot.get_attribute(name)[:-1]) for name in ("cx", "cy")] for dot in dots.all()]


def test_the_front_is_plotted_with_the_beaten_candidates_hollow(page, site):
    script = """script = 'echo "cost=$x size=$((x == 3 ? 50 : 40 / x))"'\n"""
    keys = "objective = ['cost', 'size']\nrepetitions = 2\ncandidates.x = [4, 3, 2, 1]"
    show(page, site, script + COST + SIZE + keys)
    expect(page.locator(".winner")).to_contain_text("Front: 3 candidates that no other beats")
    assert page.locator(".mark.hollow title").all_text_contents() == ["x=3: cost 3, size 50"]
    across, down = zip(*places(page.locator(".mark:not(.hollow) circle")), strict=True)
    assert len(across) == 3 and list(across) == sorted(across) and list(down) == sorted(down)
    expect(page.locator("#front-1 tbody tr")).to_contain_text(["x=1", "x=2", "x=4"])


def test_two_very_slow_trials_leave_the_others_spread_over_the_axis(page, site):
    script = """script = 'echo "cost=$((x > 8 ? 1000 : 10 + x))"'\n"""
    show(page, site, script + COST + "tune = { leader_runs = 1, space.x = { min = 1, max = 10 } }")
    heights = [down for _, down in places(page.locator(".mark circle"))]
    assert len(heights) == 8 and max(heights) - min(heights) > 50
    expect(page.locator(".mark .beyond")).to_have_count(2)


def test_a_winner_that_is_slower_than_a_forbidden_baseline_says_so(page, site):
    script = """script = 'echo "cost=$((68 + 32 * x)) size=$((3 - x))"'\nobjective = 'cost'\n"""
    tune = "tune = { space.x = [1, 2], baseline.x = 1, constraints.size.max = 1, leader_runs = 1 }"
    show(page, site, script + COST + SIZE + tune)
    expect(page.locator(".finding").first).to_have_text(
        "cost: +32%, worse than the baseline; the baseline cannot win, as it violates size."
    )
