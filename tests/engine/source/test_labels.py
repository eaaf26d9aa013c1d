import pytest

from sweepd.engine.reports.run_text import run_text
from sweepd.model.base.builds import BuildLabel
from tests.support import commits

ID = "0123456789ab" + "0" * 28


@pytest.mark.parametrize(
    ("label", "short", "whole"),
    [
        (BuildLabel("a-long-nightly-build"), "a-long-nightly-build", "a-long-nightly-build"),
        (BuildLabel(ID), ID[:12], ID[:12]),
        (
            BuildLabel(ID, "", "Fix", "2026-03-01T10:00:00Z"),
            ID[:12],
            f"{ID[:12]} (2026-03-01: Fix)",
        ),
        (BuildLabel(ID, "v1", "Fix"), f"v1 ({ID[:12]})", f"v1 ({ID[:12]}, Fix)"),
    ],
)
def test_a_label_says_what_is_known(label, short, whole):
    assert (label.short, str(label)) == (short, whole)
    assert BuildLabel.of(label.build, {"build_labels": {label.build: label.to_json()}}) == label


def test_git_gives_a_tag_a_subject_and_a_date(repo, fetched, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-03-01T23:30:00-02:00")
    tagged, long = repo.add("é", "x" * 200)
    repo.git("tag", "-am", "One", "v1,0", tagged)
    found = {each.build: each for each in fetched().labels([tagged, long, ID, "label"])}
    assert found.pop(tagged) == BuildLabel(tagged, "v1,0", "Cost é", "2026-03-02T01:30:00Z")
    assert found.pop(long).subject == f"Cost {'x' * 94}…" and not found
    assert fetched().labels([]) == []


def test_names_are_shown_everywhere_and_stay_text(daemon):
    repo = commits.Commits(daemon.folder)
    first, *_ = repo.add(100, 100, 150)
    repo.git("tag", "v1", first)
    repo.git("commit", "-q", "--amend", "-m", "Slow <b>*it*</b> @everyone \x1b[31mdown")
    culprit = repo.git("rev-parse", "HEAD")
    [head] = repo.add(150)
    daemon.write("sweep.toml", commits.SWEEP)

    markdown = daemon.cli("compare", "sweep.toml", "v1", "main~1", "--format=markdown", status=3)
    title = markdown.stdout.splitlines()[0].replace("\\", "")
    assert f"main~1 ({culprit[:12]}) against v1 ({first[:12]})" in title.replace("&zwj;", "")
    assert "Slow" in markdown.stdout
    assert not any(raw in markdown.stdout for raw in ("<b>", "@everyone", "*it*", "\x1b"))
    assert f"v1 ({first[:12]})" in daemon.cli("items", "last").stdout

    found = daemon.run(commits.SWEEP, mode="bisect", base="v1", build="main")
    assert found["build_labels"][culprit]["subject"].startswith("Slow")
    page = daemon.http.get(f"http://localhost/runs/{found['id']}").text
    assert "Slow &lt;b&gt;" in page and f"main ({head[:12]})" in page

    assert "<b>" not in page and "Cost 100" in page
    text = daemon.cli("results", found["id"]).stdout
    assert "@everyone \\x1b[31mdown)" in text and f"good: v1 ({first[:12]}, 20" in text
    chat = run_text(found, None, None)
    assert f"build: main ({head[:12]}, 20" in chat and "Cost 150" in chat

    assert f"build: v1 ({first[:12]}, 20" in daemon.cli("run", "sweep.toml", "--build=v1").stderr
    assert "Cost 100" in daemon.cli("items", "last").stderr
    for build in ("main~1", "main"):
        daemon.run(commits.SWEEP, build=build)
    page = daemon.http.get("http://localhost/sweeps/sweep").text
    assert "Slow &lt;b&gt;" in page and "<b>" not in page and f"v1 ({first[:12]}, 20" in page
    table = daemon.cli("history", "sweep").stdout
    assert f"v1 ({first[:12]})" in table and "Cost 150" in table and "main" not in table
