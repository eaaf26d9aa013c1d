"""A run's profile, as a table and a flame graph."""

from typing import NamedTuple

from sweepd.analysis.answers import ROWS_ALONE, ROWS_BELOW_A_VERDICT, Answer, profile_sheet
from sweepd.analysis.profiles import wording
from sweepd.analysis.profiles.flame import Box
from sweepd.engine.queries.profiles import flame_graph
from sweepd.engine.services.context import Services
from sweepd.model.base.errors import SweepdError
from sweepd.model.base.values import Json


class Drawn(NamedTuple):
    box: Box
    label: str
    look: str
    tip: str


def profile_sections(services: Services, answer: Answer, *, with_graphs: bool) -> list[Json]:
    """Lay out a run's profiles. Storage may be slow, so a live page asks for the graphs apart."""
    sections, rows = [], ROWS_ALONE if answer.kind == "profile" else ROWS_BELOW_A_VERDICT
    for number, profile in enumerate(answer.profiles):
        is_paired, has_stacks = len(profile["builds"]) == 2, bool(profile["functions"])
        labelled = profile | {"build_labels": answer.json["build_labels"]}
        boxes, fault = [], ""
        try:
            if has_stacks and with_graphs:
                boxes = flame_graph(services, answer.json["run"], number)
        except (SweepdError, OSError) as error:
            fault = str(error)
        sections.append(
            {
                "number": number,
                "params": profile["params"],
                "heading": wording.heading(labelled),
                "sheet": profile_sheet(labelled, rows),
                "is_paired": is_paired,
                "is_put_off": has_stacks and not with_graphs,
                "boxes": [_drawn(box, profile["unit"], is_paired) for box in boxes],
                "fault": fault,
            }
        )
    return sections


def _drawn(box: Box, unit: str, is_paired: bool) -> Drawn:
    name = wording.clipped(box.frame.name or wording.UNNAMED)
    costs = [wording.cost(each, unit) for each in (box.base, box.head)[not is_paired :]]
    title = wording.title({"name": name, "file": box.frame.file})
    tip = f"{title}: {' to '.join(costs)} with what it calls"
    if not (function := box.changed):
        return Drawn(box, name, "", tip)
    here, in_all = (wording.signed(each, unit) for each in (box.own_change, function["change"]))
    tip += f"; its own cost {here} here, {in_all} in all ({wording.cost_interval(function, unit)})"
    sign, look = ("▲", "bad") if function["change"] > 0 else ("▼", "good")
    return Drawn(box, f"{sign} {name}", look, tip)
