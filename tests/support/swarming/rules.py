"""What Swarming demands of a new task. This shares nothing with the executor's own checks."""

import math
import posixpath
import re
import string

from tests.support.swarming.wire import require

LOWER_AND_DIGITS = string.ascii_lowercase + string.digits
MAX_RUN = 601140


def size(text):
    return len(text.encode())


def made_of(text, alphabet, longest):
    return 1 <= len(text) <= longest and set(text) <= set(alphabet)


def distinct(values):
    values = list(values)
    return len(values) == len(set(values))


def pool_of(request):
    require(request["properties"] is None, "properties is deprecated, use task_slices")
    require(not request["expiration_secs"], "expiration_secs is deprecated, use task_slices")
    require(1 <= len(request["task_slices"]) <= 8, "task_slices: need 1 to 8")
    pools = set()
    for task_slice in request["task_slices"]:
        require(task_slice["properties"], "properties: required")
        named = values_of(task_slice["properties"]["dimensions"], "pool")
        require(len(named) == 1, "dimensions: need exactly one pool")
        pools.update(named)
    require(len(pools) == 1, "each slice must use the same pool")
    return pools.pop()


def values_of(dimensions, key):
    return [part for pair in dimensions if pair["key"] == key for part in pair["value"].split("|")]


def check_new_task(request):
    require(request["name"], "name is required")
    require(1 <= request["priority"] <= 255, "invalid priority")
    project, _, realm = request["realm"].partition(":")
    require(made_of(project, LOWER_AND_DIGITS + "_-", 100), "invalid realm")
    require(made_of(realm, LOWER_AND_DIGITS + "_./-", 400), "invalid realm")
    account = request["service_account"]
    is_email = account.count("@") == 1 and "" not in account.split("@") and size(account) <= 128
    require(is_email or account in ("", "none", "bot"), "invalid service_account")
    require(len(request["tags"]) <= 256, "too many tags")
    for tag in request["tags"]:
        key, colon, value = tag.partition(":")
        require(colon and 1 <= size(key) <= 64, f"invalid tag {tag!r}")
        require(size(value) <= 256 and value == value.strip(), f"invalid tag {tag!r}")
        require(key != "swarming.terminate", "reserved tag")
    tolerance = request["bot_ping_tolerance_secs"]
    require(not tolerance or 60 <= tolerance <= 1200, "invalid bot_ping_tolerance_secs")
    check_pubsub(request)
    slices = request["task_slices"]
    require(distinct(repr(each["properties"]) for each in slices), "duplicate slices")
    require(len({each["properties"]["secret_bytes"] for each in slices} - {b""}) < 2, "secrets")
    for each in slices:
        require(30 <= each["expiration_secs"] <= 604800, "invalid expiration_secs")
        check_properties(each["properties"])


def check_pubsub(request):
    topic = request["pubsub_topic"]
    require(size(request["pubsub_userdata"]) <= 1024, "pubsub_userdata is too long")
    if not topic:
        require(not request["pubsub_auth_token"], "pubsub_auth_token needs a topic")
        require(not request["pubsub_userdata"], "pubsub_userdata needs a topic")
        return
    parts = topic.split("/")
    require(len(parts) == 4 and parts[::2] == ["projects", "topics"], "invalid pubsub_topic")
    project, name = parts[1::2]
    plain = made_of(project, LOWER_AND_DIGITS + "-", 30) and len(project) >= 6
    plain = plain and project[0].isalpha() and project[-1] != "-"
    require(size(topic) <= 1024 and (plain or project.startswith("google.com:")), "bad project")
    require(made_of(name, string.ascii_letters + string.digits + "._~+%-", 256), "bad topic")
    require(len(name) >= 4 and name[0].isalpha() and not name.startswith("goog"), "bad topic")


def check_properties(properties):
    require(30 <= properties["execution_timeout_secs"] <= MAX_RUN, "bad execution timeout")
    silence = properties["io_timeout_secs"]
    require(not silence or 30 <= silence <= MAX_RUN, "invalid io_timeout_secs")
    require(0 <= properties["grace_period_secs"] <= 3600, "invalid grace_period_secs")
    require(1 <= len(properties["command"]) <= 128, "command: need 1 to 128 arguments")
    require(len(properties["secret_bytes"]) <= 20480, "secret_bytes is too long")
    if properties["relative_cwd"]:
        check_path(properties["relative_cwd"].replace("\\", "/"), 256)
    for pairs in properties["env"], properties["env_prefixes"]:
        keys = [pair["key"] for pair in pairs]
        require(len(keys) <= 64 and distinct(keys), "env: too many keys, or a repeated one")
        require(all(k.isascii() and k.isidentifier() and len(k) <= 64 for k in keys), "env key")
    require(all(size(pair["value"]) <= 1024 for pair in properties["env"]), "env value too long")
    for pair in properties["env_prefixes"]:
        require(pair["value"], "env_prefixes: a value is required")
        for path in pair["value"]:
            check_path(path, 1024)
    require(len(properties["outputs"]) <= 4096, "too many outputs")
    for path in properties["outputs"]:
        check_path(path, 512)
    check_dimensions(properties["dimensions"])
    if root := properties["cas_input_root"]:
        require(
            re.fullmatch(r"projects/[-a-z\d]+/instances/[-_a-z\d]+", root["cas_instance"]), "cas"
        )
        require(root["digest"] and root["digest"]["hash"], "cas_input_root: digest is required")
        require(root["digest"]["size_bytes"] >= 0, "cas_input_root: negative size")
    if properties["cipd_input"]:
        check_cipd(properties["cipd_input"], properties["idempotent"])
    check_caches(properties["caches"], packages_of(properties))


def packages_of(properties):
    return properties["cipd_input"]["packages"] if properties["cipd_input"] else []


def check_path(path, longest):
    clean = path == posixpath.normpath(path) and path.split("/")[0] not in ("", "..")
    require(clean and "\\" not in path and size(path) <= longest, f"bad path {path!r}")


def check_dimensions(dimensions):
    choices = [(pair["key"], pair["value"].split("|")) for pair in dimensions]
    for key, values in choices:
        good_key = made_of(key, string.ascii_letters + string.digits + "_.-", 64)
        require(good_key and not key[0].isdigit(), f"bad dimension key {key!r}")
        require(distinct(values), f"dimension {key}: repeated alternative")
        for value in values:
            require(1 <= size(value) <= 256 and value == value.strip(), f"bad value for {key}")
            require(key not in ("pool", "id") or ":" not in value, f"bad {key}")
    require(distinct((key, frozenset(values)) for key, values in choices), "repeated dimension")
    require(len(values_of(dimensions, "id")) <= 1, "more than one id")
    require(sum(len(values) for _, values in choices) <= 512, "too many dimensions")
    require(math.prod(len(values) for _, values in choices) <= 8, "too many OR combinations")


def version_kind(version):
    if made_of(version, "0123456789abcdef", 40) and len(version) == 40:
        return "instance"
    url_safe = string.ascii_letters + string.digits + "-_"
    if made_of(version, url_safe, 44) and len(version) == 44 and version[-1] == "C":
        return "instance"
    key, colon, value = version.partition(":")
    if colon and made_of(key, LOWER_AND_DIGITS + "_-", 400) and value and size(version) <= 400:
        return "tag" if value.isascii() and value.isprintable() and value == value.strip() else None
    return "ref" if made_of(version, LOWER_AND_DIGITS + "_./-", 256) else None


def check_cipd(cipd, idempotent):
    server = cipd["server"]
    local = server.startswith(("http://localhost", "http://127.0.0.1"))
    require(not server or local or server.startswith("https://"), "bad cipd server")
    require(size(server) <= 1024, "bad cipd server")
    packages, client = cipd["packages"], cipd["client_package"]
    require(not client or not client["path"], "the client package takes no path")
    require(len(packages) <= 64, "too many packages")
    require(distinct((each["path"], each["package_name"]) for each in packages), "repeated package")
    for package in packages + ([client] if client else []):
        name = re.sub(r"\$\{(platform|os|arch)}", "x", package["package_name"])
        for part in name.split("/"):
            require(made_of(part, LOWER_AND_DIGITS + "_.-", 1024) and part.strip("."), "bad name")
        require(version_kind(package["version"]), "bad package version")
    for package in packages:
        check_path(package["path"], 256)
        require(not idempotent or version_kind(package["version"]) != "ref", "unpinned package")


def check_caches(caches, packages):
    require(len(caches) <= 32 and distinct(each["name"] for each in caches), "bad caches")
    for cache in caches:
        require(made_of(cache["name"], LOWER_AND_DIGITS + "_", 128), "bad cache name")
        check_path(cache["path"], 256)
        for other in caches + packages:
            require(other is cache or not overlap(cache["path"], other["path"]), "cache overlaps")


def overlap(first, second):
    return f"{first}/".startswith(f"{second}/") or f"{second}/".startswith(f"{first}/")
