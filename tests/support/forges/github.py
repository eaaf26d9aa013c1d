"""A strict stand-in for GitHub Enterprise Server. Its replies hold only what sweepd reads."""

from datetime import datetime
from urllib.parse import unquote

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.forges.stand_in import TOKEN, USERS, Answer, StandIn, stamp

REPO = "/repos/{owner}/{repo}"
_AS_APP = ("/app", f"{REPO}/installation", "/app/installations/{installation_id}/access_tokens")
# What a fine-grained token or an App needs for each handler, from GitHub's list of permissions.
_NEEDS = {
    "metadata:read": "repo rules permission",
    "contents:read": "branch matching_refs",
    "pull_requests:read": "pulls pull pulls_of_commit all_comments comments",
    "pull_requests:write": "post patch",
    "statuses:write": "set_status",
}


class GitHubStandIn(StandIn):
    type, root, ref = "github", "/api/v3", "refs/pull/{}/head"
    routes = (
        ("GET", "/user", "own_user", ""),
        ("GET", "/users/{username}", "user", ""),
        ("GET", _AS_APP[0], "app", ""),
        ("GET", _AS_APP[1], "installation", ""),
        ("POST", _AS_APP[2], "new_token", "repositories"),
        ("GET", REPO, "repo", ""),
        ("GET", f"{REPO}/branches/{{branch}}", "branch", ""),
        ("GET", f"{REPO}/rules/branches/{{branch}}", "rules", "page"),
        ("GET", f"{REPO}/pulls", "pulls", "state per_page page"),
        ("GET", f"{REPO}/pulls/{{pull_number}}", "pull", ""),
        ("GET", f"{REPO}/commits/{{commit_sha}}/pulls", "pulls_of_commit", ""),
        ("GET", f"{REPO}/issues/comments", "all_comments", "since per_page page"),
        ("GET", f"{REPO}/issues/{{issue_number}}/comments", "comments", "per_page page"),
        ("POST", f"{REPO}/issues/{{issue_number}}/comments", "post", "body"),
        ("PATCH", f"{REPO}/issues/comments/{{comment_id}}", "patch", "body"),
        ("POST", f"{REPO}/statuses/{{sha}}", "set_status", "state context description target_url"),
        ("GET", f"{REPO}/collaborators/{{username}}/permission", "permission", ""),
        ("GET", f"{REPO}/git/matching-refs/{{ref}}", "matching_refs", ""),
    )

    def __init__(self, folder, as_app=False):
        self.key = rsa.generate_private_key(65537, 2048) if as_app else None
        super().__init__(folder)
        self.permissions = {*_NEEDS}
        self.required_by_protection, self.required_by_ruleset = [], []
        self.queue = {}
        """The commits of the merge queue, by ref."""
        self.tokens = {} if as_app else {TOKEN: float("inf")}
        """Each with the time at which it expires."""
        if as_app:
            self.config["app"] = {"id": "Iv1.abc", "private_key": self.config.pop("token")}

    def restore_token(self):
        super().restore_token()
        if self.key:
            form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
            self.token_file.write_bytes(self.key.private_bytes(*form, serialization.NoEncryption()))

    def admit(self, call):
        assert call.headers["X-GitHub-Api-Version"] == "2022-11-28" and call.headers["User-Agent"]
        token = call.headers["Authorization"].removeprefix("Bearer ")
        if call.template in _AS_APP:
            options = {"verify_exp": False, "verify_iat": False}
            claims = jwt.decode(token, self.key.public_key(), ["RS256"], options, issuer="Iv1.abc")
            if not claims["iat"] <= self.now() < claims["exp"] <= self.now() + 600:
                raise Answer(401, "'Expiration time' claim ('exp') is too far in the future")
        elif self.tokens.get(token, 0) < self.now():
            raise Answer(401, "Bad credentials")
        if call.template.startswith(REPO) and call.template not in _AS_APP:
            [needed] = [name for name, each in _NEEDS.items() if call.handler in each.split()]
            if needed not in self.permissions:
                raise Answer(403, "Resource not accessible by personal access token")
        if call.template.startswith(REPO) and f"/repos/{self.repository}/" not in f"{call.path}/":
            raise Answer(404, "Not Found")

    def repo(self, call, *_):
        return {"default_branch": "main"}

    def branch(self, call, _owner, _repo, name):
        contexts = self.required_by_protection if name == "main" else []
        return {"protection": {"required_status_checks": {"contexts": contexts}}}

    def rules(self, call, _owner, _repo, name):
        checks = {"required_status_checks": [{"context": c} for c in self.required_by_ruleset]}
        rules = [{"type": "deletion"}, {"type": "required_status_checks", "parameters": checks}]
        self.page(call, rules if name == "main" else [])

    def own_user(self, call):
        if self.key:
            raise Answer(403, "Resource not accessible by integration")
        return _user("bot")

    def user(self, call, name):
        assert unquote(name) == "bench[bot]"
        return _user("bot")

    def app(self, call):
        return {"slug": "bench"}

    def installation(self, call, *_):
        return {"id": 7}

    def new_token(self, call, installation):
        assert (installation, call.body) == ("7", {"repositories": ["engine"]})
        token = f"ghs_{len(self.calls)}.{'x' * 500}"
        self.tokens[token] = self.now() + 3600
        return {"token": token, "expires_at": stamp(self.tokens[token])}

    def pulls(self, call, *_):
        assert call.query["state"] == "open"
        self.page(call, [_pull(each) for each in reversed(self.requests.values()) if each.is_open])

    def pull(self, call, _owner, _repo, number):
        return _pull(self.found(self.requests, number))

    def pulls_of_commit(self, call, _owner, _repo, sha):
        return [
            _pull(each) for each in self.requests.values() if sha in (each.head, each.merged_as)
        ]

    def all_comments(self, call, *_):
        since = datetime.fromisoformat(call.query["since"]).timestamp()
        self.page(call, [self._comment(n) for n in self.notes.values() if n.updated >= since])

    def comments(self, call, _owner, _repo, number):
        self.page(call, [self._comment(n) for n in self.notes.values() if n.number == int(number)])

    def post(self, call, _owner, _repo, number):
        assert len(call.body["body"]) <= 65536
        return self._comment(self.notes[self.comment(int(number), "bot", call.body["body"])])

    def patch(self, call, _owner, _repo, comment):
        note = self.found(self.notes, comment)
        assert note.author == "bot" and len(call.body["body"]) <= 65536
        self.edit_comment(note.number, note.id, call.body["body"])
        return self._comment(note)

    def set_status(self, call, _owner, _repo, sha):
        assert call.body["state"] in ("error", "failure", "pending", "success")
        assert len(call.body["description"]) <= 140
        if max(call.body["description"]) > "\uffff":
            raise Answer(422, "description doesn't accept 4-byte Unicode")
        self.statuses.append({"sha": sha, **call.body})
        return call.body

    def enqueue(self, number):
        parent = [self.base, *self.queue.values()][-1]
        commit = f"{len(self.queue) + 1:040x}"
        self.queue[f"refs/heads/gh-readonly-queue/main/pr-{number}-{parent}"] = commit
        return commit

    def matching_refs(self, call, _owner, _repo, start):
        refs = [ref for ref in self.queue if ref.startswith(f"refs/{unquote(start)}")]
        return [{"ref": ref, "object": {"sha": self.queue[ref]}} for ref in refs]

    def permission(self, call, _owner, _repo, name):
        return {"permission": {"maintainer": "admin", "bot": "write"}.get(name, "read")}

    def _comment(self, note):
        return {
            "id": note.id,
            "html_url": f"{self.url}/{self.repository}/pull/{note.number}#issuecomment-{note.id}",
            "user": _user(note.author),
            "body": note.body,
            "created_at": stamp(note.created),
            "updated_at": stamp(note.updated),
        }


def _user(name):
    return {"login": name, "id": USERS.get(name, 99)}


def _pull(request):
    return {
        "number": request.number,
        "state": "open" if request.is_open else "closed",
        "draft": request.is_draft,
        "user": _user(request.author),
        "labels": [{"name": name} for name in request.labels],
        "head": {
            "label": f"{request.author}:{request.branch}",
            "ref": request.branch,
            "sha": request.head,
            "repo": {"id": 11 if request.is_fork else 10},
        },
        "base": {"ref": request.base, "repo": {"id": 10}},
        "merged_at": stamp(request.updated) if request.merged_as else None,
        "merge_commit_sha": request.merged_as or "f" * 40,  # until then, that of a trial merge
    }
