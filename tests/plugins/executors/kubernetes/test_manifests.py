import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweepd.plugin import Refused
from sweepd_plugins.executors.kubernetes import manifests

HEAD = "apiVersion: batch/v1\nkind: Job\n"


def fill(spec, **values):
    [template] = manifests.parse(f"{HEAD}spec:\n{spec}", "job.yaml")
    return manifests.fill(template, values)["spec"]


@given(st.text())
def test_no_value_can_change_the_structure(value):
    spec = fill('  a: "${{ x }}"\n  b: before ${{ x }}\n', x=value)
    assert spec == {"a": value, "b": f"before {value}"}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("4", 4),
        ("-0.5", -0.5),
        ("true", True),
        *((x, x) for x in ("007", "no", "null", "1e3", "[]")),
    ],
)
def test_only_an_unquoted_placeholder_becomes_a_number_or_a_boolean(text, value):
    spec = fill("  bare: ${{ x }}\n  quoted: '${{ x }}'\n", x=text)
    assert (spec["bare"], type(spec["bare"]), spec["quoted"]) == (value, type(value), text)


def test_a_number_that_would_lose_its_spelling_stays_text():
    assert fill("  version: ${{ x }}\n", x="3.10") == {"version": "3.10"}


def test_arguments_variables_and_labels_are_always_text_and_escaped_where_expanded():
    spec = """\
  args:
    - ${{ n }}
    - $(OWN) ${{ text }}
  env:
    - name: N
      value: ${{ n }}
  labels:
    n: ${{ n }}
  note: ${{ text }}
  day: 2026-01-02
"""
    assert fill(spec, n="4", text="$(HOME)") == {
        "args": ["4", "$(OWN) $$(HOME)"],
        "env": [{"name": "N", "value": "4"}],
        "labels": {"n": "4"},
        "note": "$(HOME)",
        "day": "2026-01-02",
    }


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "must hold a resource"),
        (f"{HEAD}---\n- a list", "must hold a resource"),
        (f"{HEAD}---\nkind: Service", "resource 2 needs `apiVersion`"),
        (f"{HEAD}metadata: {{name: a}}\n---\n" * 2, "holds Job a twice"),
        ("kind: Job", "needs `apiVersion`"),
        ("apiVersion: v1\nkind: ${{ kind }}", "needs `kind`"),
        (f"{HEAD}metadata: 3", "`metadata` must be a mapping"),
        (HEAD + "args: [${{ x }}]", "line 3: .*put quotes around a placeholder"),
        (f"{HEAD}spec: !!python/name:os.system", "line 3"),
        (f"{HEAD}spec: &self [*self]", "is not YAML that Kubernetes takes"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_name(text, fault):
    with pytest.raises(Refused, match=f"job.yaml: .*{fault}"):
        manifests.parse(text, "job.yaml")


def test_an_unknown_placeholder_suggests_the_nearest():
    with pytest.raises(Refused, match="did you mean 'threads'"):
        fill("  a: ${{ thread }}\n", threads="1")


def test_a_config_map_holds_only_text_and_no_image():
    text = "apiVersion: v1\nkind: ConfigMap\ndata:\n  image: cat.png\n  threads: ${{ n }}"
    templates = manifests.parse(text, "job.yaml")
    assert manifests.fill(templates[0], {"n": "4"})["data"]["threads"] == "4"
    assert not manifests.image_holders(templates)
