"""What the stand-ins for GitHub and GitLab share: one repository, held in memory and in git.

They answer only the routes and parameters that they know. Anything else is a `violation`.
"""

import email.utils
import hashlib
import itertools
import json
import posixpath
import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.forges.descriptions import descriptions
from tests.support.forges.people import Project
from tests.support.loopback import LoopbackServer

USERS = {"maintainer": 1, "bot": 2, "stranger": 3}
TOKEN = "good.token-of_the-bot"


class Answer(Exception):
    def __init__(self, status, body=None, headers=None):
        self.status, self.headers = status, headers or {}
        self.body = {"message": body} if isinstance(body, str) else body


@dataclass
class Request:
    number: int
    branch: str
    head: str
    is_fork: bool
    updated: float
    author: str = "maintainer"
    base: str = "main"
    is_open: bool = True
    is_draft: bool = False
    labels: list = field(default_factory=list)
    merged_as: str | None = None


@dataclass
class Note:
    id: int
    number: int
    author: str
    body: str
    created: float
    updated: float
    is_edited: bool = False


def stamp(seconds, timespec="seconds"):
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec=timespec).replace("+00:00", "Z")


class Hosted(Project):
    """A forge's records, and what people do to them. Git reads the working copy itself."""

    repository = "team/engine"
    ref = "refs/pull/{}/head"

    def __init__(self, folder, time=time.time):
        super().__init__(folder)
        self.requests, self.notes, self.statuses = {}, {}, []
        self.skew = -7200
        """Its clock is not ours."""
        self._time, self._ids = time, itertools.count(1000)
        self.restore_token()

    def now(self):
        return self._time() + self.skew

    def restore_token(self):
        self.token_file.write_text(TOKEN)

    def add_request(self, branch, head, fork=False, **more):
        number = len(self.requests) + 1
        more = {"author": "stranger" if fork else "maintainer", **more}
        self.requests[number] = Request(number, branch, head, fork, self.now(), **more)
        return number

    def _open(self, branch, fork, **more):
        number = self.add_request(branch, "", fork, **more)
        self._publish(branch, fork)
        return number

    def _publish(self, branch, fork):
        [request] = [each for each in self.requests.values() if each.branch == branch]
        self.git("update-ref", self.ref.format(request.number), branch)
        request.head, request.updated = self.git("rev-parse", branch), self.now()

    def merge(self, number):
        request = self.requests[number]
        self.git("checkout", "--quiet", "main")
        self.git("merge", "--quiet", "--no-ff", "-m", "Merge", request.branch)
        request.merged_as, request.is_open = self.git("rev-parse", "main"), False
        return request.merged_as

    def close(self, number):
        self.requests[number].is_open = False

    def comment(self, number, author, body):
        now, request = self.now(), self.requests[number]
        note = Note(next(self._ids), number, author, body, now, now)
        self.notes[note.id] = note
        if now - request.updated > 60:  # as GitLab does
            request.updated = now
        return note.id

    def edit_comment(self, number, comment, body):
        self.skew += 2
        self.notes[comment].body, self.notes[comment].updated = body, self.now()
        self.notes[comment].is_edited = True

    def delete_comment(self, number, comment):
        del self.notes[comment]

    def bot_comments(self, number):
        return [n.body for n in self.notes.values() if (n.number, n.author) == (number, "bot")]

    def status(self, commit, context):
        fitting = [s for s in self.statuses if (s["sha"], s["context"]) == (commit, context)]
        return fitting[-1] if fitting else None


class StandIn(Hosted, LoopbackServer):
    """Serves those records over HTTP."""

    routes = ()
    """Each a method, a path as the OpenAPI description has it, a handler and the keys it takes."""

    def __init__(self, folder):
        Hosted.__init__(self, folder)
        LoopbackServer.__init__(self)
        self.calls, self.violations = [], []
        self.interfere = lambda call: None
        """May raise an `Answer` in place of the forge's own."""
        self.after = lambda call: None
        """Likewise, once the call has had its effect."""
        self.clone_url = f"{self.url}/{self.repository}.git"
        self.config = {"type": self.type, "url": self.url, "token": {"file": str(self.token_file)}}

    def __exit__(self, *error):
        super().__exit__(*error)
        for description in descriptions(self.type):
            rest = [call for call in self.calls if not call.path.endswith("/graphql")]
            self.violations += {fault for call in rest for fault in description.faults(call)}
        assert self.violations == [], "\n".join(self.violations)

    def found(self, things, key):
        if int(key) not in things:
            raise Answer(404, "Not Found")
        return things[int(key)]

    def page(self, call, entries):
        size, page = min(int(call.query.get("per_page", 20)), 100), int(call.query.get("page", 1))
        link = f"{self.url}/as/a/proxy/has/it?{urlencode(call.query | {'page': page + 1})}"
        more = {"Link": f'<{link}>; rel="next"'}
        raise Answer(200, entries[(page - 1) * size :][:size], len(entries) > page * size and more)

    def serve(self, request):
        url = urlsplit(request.path)
        call = SimpleNamespace(method=request.command, path=url.path, headers=request.headers)
        call.query, call.body = dict(parse_qsl(url.query)), json.loads(request.body() or "{}")
        try:
            self._route(call)
        except Answer as given:
            answer = given
        except Exception as error:
            self.violations.append(f"{request.command} {request.path}: {error!r}")
            answer = Answer(500, "a violation")
        content = json.dumps(answer.body).encode()
        etag = f'W/"{hashlib.sha256(content).hexdigest()}"'
        if answer.status == 200 and request.headers["If-None-Match"] == etag:
            answer, content = Answer(304), b""
        call.status, call.reply = answer.status, answer.body
        self.calls.append(call)
        date = email.utils.formatdate(self.now(), usegmt=True)
        request.reply(answer.status, {"Date": date, "ETag": etag, **answer.headers}, content)

    def _route(self, call):
        for method, template, handler, keys in self.routes:
            pattern = posixpath.normpath(self.root + re.sub(r"{\w+}", "([^/]+)", template))
            if method == call.method and (match := re.fullmatch(pattern, call.path)):
                call.template, call.handler = template, handler
                assert {*call.query, *call.body} <= {*keys.split()}, "an unknown parameter"
                self.interfere(call)
                self.admit(call)
                body = getattr(self, handler)(call, *match.groups())
                self.after(call)
                raise Answer(201 if method == "POST" else 200, body)
        raise AssertionError("an unknown route")
