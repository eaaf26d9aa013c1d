"""A strict stand-in for GitLab. Its replies hold only what sweepd reads."""

import re
from datetime import datetime

from tests.support.forges.stand_in import TOKEN, USERS, Answer, StandIn, stamp

PROJECT = "/projects/{id}"
NOTES = f"{PROJECT}/merge_requests/{{noteable_id}}/notes"
OWN, FORK = 10, 11
READ_TOKEN = "a-reporters-token"
GUEST, REPORTER, DEVELOPER = 10, 20, 30


class GitLabStandIn(StandIn):
    type, root, ref = "gitlab", "/api/v4", "refs/merge-requests/{}/head"
    repository = "group/team/engine"
    may_write_to_fork = False
    role, scope, has_ci = DEVELOPER, "api", True
    filters_by_pipeline = True
    """An older GitLab lists a commit's statuses whatever their pipeline."""
    routes = (
        ("GET", "/user", "own_user", ""),
        ("GET", PROJECT, "project", ""),
        ("GET", f"{PROJECT}/pipelines/{{pipeline_id}}/jobs", "list_jobs", "per_page page"),
        ("GET", f"{PROJECT}/merge_requests", "listing", "state updated_after per_page page"),
        ("GET", f"{PROJECT}/merge_requests/{{merge_request_iid}}", "single", ""),
        ("GET", f"{PROJECT}/repository/commits/{{sha}}/merge_requests", "of_commit", ""),
        ("GET", NOTES, "list_notes", "sort per_page page"),
        ("POST", NOTES, "post", "body"),
        ("PUT", f"{NOTES}/{{note_id}}", "put", "body"),
        (
            "POST",
            f"{PROJECT}/statuses/{{sha}}",
            "set_status",
            "state name description ref target_url pipeline_id",
        ),
        ("GET", f"{PROJECT}/members/all/{{user_id}}", "member", ""),
        ("GET", f"{PROJECT}/pipelines", "all_pipelines", "per_page page"),
        (
            "GET",
            f"{PROJECT}/merge_requests/{{merge_request_iid}}/pipelines",
            "pipelines_of",
            "per_page",
        ),
        ("GET", f"{PROJECT}/repository/commits/{{sha}}", "trial_merge", ""),
        (
            "GET",
            f"{PROJECT}/repository/commits/{{sha}}/statuses",
            "list_statuses",
            "name ref pipeline_id",
        ),
        ("POST", "/../graphql", "editor", "query variables"),
    )

    def __init__(self, folder):
        super().__init__(folder)
        self.pipelines, self._parents = [], {}
        self.jobs = {}
        """By pipeline, the jobs of the project's own CI."""
        self.settings = {
            "only_allow_merge_if_pipeline_succeeds": False,
            "allow_merge_on_skipped_pipeline": None,
        }

    def add_job(self, pipeline, name, status="success", allow_failure=False):
        job = {"name": name, "status": status, "allow_failure": allow_failure}
        self.jobs.setdefault(pipeline, []).append(job)
        return job

    def may_merge(self, number):
        """Decide as GitLab does: by the jobs that the request's newest pipeline has right now."""
        if not self.settings["only_allow_merge_if_pipeline_succeeds"]:
            return True
        own = (p["id"] for p in self.pipelines if f"merge-requests/{number}/" in p["ref"])
        pipeline = next(own, None)
        states = {s["context"]: s["state"] for s in self.statuses if s["pipeline"] == pipeline}
        states |= {
            j["name"]: j["status"] for j in self.jobs.get(pipeline, ()) if not j["allow_failure"]
        }
        if pipeline and not states:
            return bool(self.settings["allow_merge_on_skipped_pipeline"])
        return {*states.values()} == {"success"}

    def project(self, call, _):
        return self.settings

    def list_jobs(self, call, _, pipeline):
        self.page(call, self.jobs.get(int(pipeline), []))

    def start_pipeline(self, number, kind):
        """Start a request's pipeline on its `head`, on a trial `merge`, or on a `train`."""
        head = self.requests[number].head
        sha = head if kind == "head" else f"{next(self._ids):040x}"
        self._parents[sha] = [self.base, head] if kind == "merge" else [self.base]
        ref = f"refs/merge-requests/{number}/{kind}"
        return self._add_pipeline(OWN, sha, ref, "merge_request_event")

    def _add_pipeline(self, project_id, sha, ref, source):
        pipeline = {"id": next(self._ids), "project_id": project_id, "sha": sha, "ref": ref}
        self.pipelines.insert(0, pipeline | {"source": source, "status": "running"})
        return pipeline["id"]

    def _matching_pipeline(self, project, sha, keys):
        wanted = {"project_id": _project_id(project), "sha": sha, "ref": keys["ref"]}
        if "pipeline_id" in keys:
            wanted["id"] = int(keys["pipeline_id"])
        return next((p["id"] for p in self.pipelines if wanted.items() <= p.items()), None)

    def job(self, pipeline, context):
        """Return the status that a pipeline shows under this name, if any."""
        fitting = [s for s in self.statuses if (s["pipeline"], s["context"]) == (pipeline, context)]
        return fitting[-1] if fitting else {}

    def react(self, note):
        self.skew += 2
        self.notes[note].updated = self.now()

    def all_pipelines(self, call, project):
        self.page(call, [p for p in self.pipelines if p["project_id"] == _project_id(project)])

    def pipelines_of(self, call, _, number):
        branch, own = self.found(self.requests, number).branch, f"refs/merge-requests/{number}/"
        self.page(call, [p for p in self.pipelines if p["ref"] == branch or own in p["ref"]])

    def trial_merge(self, call, _, sha):
        return {"parent_ids": self._parents[sha]}

    def list_statuses(self, call, project, sha):
        asked = call.query.get("pipeline_id") if self.filters_by_pipeline else None
        wanted = {"project_id": _project_id(project), "sha": sha}
        ids = [
            p["id"]
            for p in reversed(self.pipelines)
            if wanted.items() <= p.items()
            and call.query.get("ref") in (None, p["ref"])
            and asked in (None, str(p["id"]))
        ]
        return [
            {"status": job["state"], "description": job["description"], "pipeline_id": each}
            for each in ids
            if (job := self.job(each, call.query["name"]))
        ]

    def editor(self, call):
        assert "note(id: $id) { lastEditedBy { id } }" in call.body["query"]
        note = self.notes[int(call.body["variables"]["id"].removeprefix("gid://gitlab/Note/"))]
        editor = {"id": "gid://gitlab/User/1"} if note.is_edited else None
        return {"data": {"note": {"lastEditedBy": editor}}}

    def admit(self, call):
        tokens = {TOKEN: (self.role, self.scope), READ_TOKEN: (REPORTER, "read_api")}
        if (token := call.headers["Authorization"].removeprefix("Bearer ")) not in tokens:
            raise Answer(401, "401 Unauthorized")
        role, scope = tokens[token]
        if scope != "api" and call.method != "GET" and "graphql" not in call.template:
            raise Answer(403, {"error": "insufficient_scope"})
        needed = GUEST if call.template in ("/user", PROJECT) else REPORTER
        is_hidden = call.template.startswith(f"{PROJECT}/pipelines") and not self.has_ci
        if is_hidden or role < (DEVELOPER if "/statuses/" in call.template else needed):
            raise Answer(403, "403 Forbidden")
        known = (self.repository.replace("/", "%2F"), str(OWN), str(FORK))
        if call.template.startswith(PROJECT) and call.path.split("/")[4] not in known:
            raise Answer(404, "404 Project Not Found")

    def own_user(self, call):
        return _user("bot")

    def listing(self, call, _):
        assert call.query.get("state", "opened") == "opened"
        after = datetime.fromisoformat(call.query.get("updated_after", stamp(0))).timestamp()
        found = [r for r in reversed(self.requests.values()) if r.updated >= after]
        self.page(call, [self._request(r) for r in found if r.is_open or "state" not in call.query])

    def single(self, call, _, number):
        return self._request(self.found(self.requests, number))

    def of_commit(self, call, _, sha):
        return [self._request(r) for r in self.requests.values() if sha in (r.head, r.merged_as)]

    def list_notes(self, call, _, number):
        notes = [_note(each) for each in self.notes.values() if each.number == int(number)]
        # GitLab quotes commits' titles in notes of its own, under the name of whoever pushed.
        notes += [each | {"id": 1, "system": True, "body": "/sweepd run"} for each in notes[:1]]
        self.page(call, notes if call.query.get("sort") == "asc" else notes[::-1])

    def post(self, call, _, number):
        return _note(self.notes[self.comment(int(number), "bot", _text(call))])

    def put(self, call, _, number, note):
        assert self.found(self.notes, note).author == "bot"
        self.edit_comment(int(number), int(note), _text(call))
        return _note(self.notes[int(note)])

    def set_status(self, call, project, sha):
        state, context = call.body["state"], call.body["name"]
        assert state in ("pending", "running", "success", "failed", "canceled", "skipped")
        assert len(call.body["description"]) <= 255 and call.body["ref"]
        if project == str(FORK) and not self.may_write_to_fork:
            raise Answer(403, "403 Forbidden")
        pipeline = self._matching_pipeline(project, sha, call.body)
        assert pipeline or "pipeline_id" not in call.body, "a pipeline of another commit or ref"
        pipeline = pipeline or self._add_pipeline(
            _project_id(project), sha, call.body["ref"], "external"
        )
        if any(job["name"] == context for job in self.jobs.get(pipeline, ())):
            raise Answer(400, {"message": {"name": ["has already been taken"]}})
        was = self.job(pipeline, context).get("state")
        if was in ("pending", "running") and state in ("pending", was):
            raise Answer(400, f"Cannot transition status via :enqueue from :{was}")
        self.statuses.append(
            {"sha": sha, "context": context, "project": project, "pipeline": pipeline, **call.body}
        )
        return {"sha": sha, "status": state, "name": context}

    def member(self, call, _, user):
        return {"state": "active", "access_level": self.found({1: 40, 2: 30}, user)}

    def _request(self, request):
        return {
            "iid": request.number,
            "state": "opened" if request.is_open else "merged" if request.merged_as else "closed",
            "sha": request.head or None,
            "draft": request.is_draft,
            "author": _user(request.author),
            "labels": request.labels,
            "source_branch": request.branch,
            "target_branch": request.base,
            "source_project_id": FORK if request.is_fork else OWN,
            "target_project_id": OWN,
            "merge_commit_sha": request.merged_as,
            "squash_commit_sha": None,
            "updated_at": stamp(request.updated, "milliseconds"),
            "user_notes_count": sum(n.number == request.number for n in self.notes.values()),
        }


def _project_id(project):
    return FORK if project == str(FORK) else OWN


def _text(call):
    assert not re.search(r"^\s*/\w", call.body["body"].replace("\r", ""), re.M), "a quick action"
    return call.body["body"]


def _user(name):
    return {"username": name, "id": USERS.get(name, 99)}


def _note(note):
    return {
        "id": note.id,
        "system": False,
        "author": _user(note.author),
        "body": note.body,
        "created_at": stamp(note.created, "milliseconds"),
        "updated_at": stamp(note.updated + 0.004, "milliseconds"),
    }
