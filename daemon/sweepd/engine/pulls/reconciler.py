"""Keeps a watch for each `pull-requests` trigger, and ends what a removed one leaves."""

from collections.abc import Iterable

from sweepd.analysis.formats.sheets import markdown_text
from sweepd.engine.loop import Engine, Reconciler
from sweepd.engine.pulls import wording
from sweepd.engine.pulls.ledger import Ledger
from sweepd.engine.pulls.posts import ForgePosts
from sweepd.engine.pulls.records import CommentPost
from sweepd.engine.pulls.watch import Watch
from sweepd.engine.services.source import lend_authorizations
from sweepd.engine.watch.triggers import Armed, Triggers
from sweepd.model.base.tables import validate
from sweepd.model.run.definition import Definition
from sweepd.model.run.progress import Counts
from sweepd.model.sweep.keys import TRIGGER_TYPE, RequestKeys
from sweepd.store import pull_requests
from sweepd.store.watched import TriggerKey


class PullRequests(Reconciler):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.watches: dict[str, Watch] = {}
        """By sweep. A change makes a new object, so other threads may read it."""
        self._watching: dict[TriggerKey, Armed] | None = None

    def load(self) -> None:
        self.watches, self._watching = {}, None

    def advance(self) -> None:
        triggers = self.engine.reconciler(Triggers)
        if not triggers.is_armed:
            return
        if triggers.armed is not self._watching:
            self._watch(each for each in triggers.armed.values() if each.key.type == TRIGGER_TYPE)
            self._watching = triggers.armed
        for watch in self.watches.values():
            watch.advance()

    def _watch(self, triggers: Iterable[Armed]) -> None:
        old, new = self.watches, {}
        for armed in triggers:
            if (watch := old.get(armed.key.sweep)) is None or watch.armed is not armed:
                table = {key: value for key, value in armed.table.items() if key != "type"}
                keys = validate(RequestKeys, table, armed.file.path, ["triggers"])
                watch = Watch(self.engine, self.workers, armed, keys)
            new[armed.key.sweep] = watch
        for sweep, watch in old.items():
            watch.is_retired = new.get(sweep) is not watch
        self.watches = new
        lend_authorizations(self._authorization)
        for place in {*pull_requests.places(self.db)} - {each.place for each in new.values()}:
            keys = RequestKeys(forge=place.forge, repository=place.repository)
            ledger = Ledger(
                self.engine, place, old[place.sweep].keys if place.sweep in old else keys
            )
            for followed in list(ledger.requests.values()):
                ledger.close(followed, None, "The trigger was removed")

    def _authorization(self, url: str) -> str | None:
        """From any thread. The token is for the watched repositories, and for no other."""
        for watch in self.watches.values():
            source = watch.armed.file.sweep.source
            if source and source.git == url and watch.place.forge in self.services.settings.forges:
                forge = self.services.forge(watch.place.forge)
                if header := forge.git_authorization(watch.place.repository, url):
                    return header
        return None

    def run_ended(self, run: int, definition: Definition, counts: Counts) -> None:
        if definition.traits.enters_history and (watch := self.watches.get(definition.file.name)):
            watch.look_again()

    def may_have_merged(self, sweep: str) -> bool:
        """An accepted slowdown may be on the branch without the history's knowing."""
        if self.engine.fires_triggers and self._watching is None:
            return any(place.sweep == sweep for place in pull_requests.places(self.db))
        return sweep in self.watches and self.watches[sweep].may_have_merged

    def tell_culprit(self, sweep: str, commit: str, lines: Iterable[str]) -> None:
        """In a comment of its own, since an edit would notify no one."""
        if (watch := self.watches.get(sweep)) and watch.keys.tell_culprits:
            title = f"### {markdown_text(f'sweepd/{sweep}')}"
            said = f"The branch got worse at `{commit}`, which this request brought."
            details = "\n".join(f"- {markdown_text(line)}" for line in lines)
            body, marker = f"{title}\n\n{said}\n\n{details}", wording.marker(sweep, commit)
            post = CommentPost(to=commit, marker=marker, body=body)
            self.engine.reconciler(ForgePosts).add(watch.place, post)
