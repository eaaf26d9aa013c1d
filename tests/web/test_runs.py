from openapi_spec_validator import validate


def test_an_idempotency_key_starts_one_run(daemon):
    def submit(key):
        body = {"text": 'command = ["true"]'}
        return daemon.http.post("/runs", json=body, headers={"Idempotency-Key": key}).json()["id"]

    assert [submit("a"), submit("b"), submit("a")] == [1, 2, 1]


def test_pages_link_to_the_next(daemon):
    run = daemon.run("command = ['true']\nmatrix.n.range = [0, 6]")["id"]
    seen, address = [], f"/api/v1/runs/{run}/items?limit=3"
    while address:
        reply = daemon.http.get(f"http://localhost{address}")
        seen.append([item["index"] for item in reply.json()])
        address = reply.links.get("next", {}).get("url")
    assert seen == [[0, 1, 2], [3, 4, 5], [6]]


def test_bad_requests_get_a_status_and_a_reason(daemon):
    daemon.run("command = ['true']")
    for method, route, content, status in [
        ("GET", "/runs/9", None, 404),
        ("GET", f"/runs/{10**30}", None, 404),
        ("GET", "/runs/1/items/5", None, 404),
        ("GET", "/runs/1/items/0/log?attempt=4", None, 404),
        ("GET", "/runs?limit=many", None, 422),
        ("GET", "/nothing", None, 404),
        ("POST", "/runs", "{", 422),
        ("POST", "/runs", "[]", 422),
        ("POST", "/runs", "[" * 100_000, 422),
        ("POST", "/runs", "{}", 422),
        ("POST", "/runs/last/cancel", None, 422),
    ]:
        reply = daemon.http.request(method, route, content=content)
        assert (reply.status_code, list(reply.json())) == (status, ["error"]), route


def test_the_openapi_document_is_valid(daemon):
    document = daemon.get("/openapi.json")
    validate(document)
    assert {"get", "post"} == set(document["paths"]["/api/v1/runs"])
