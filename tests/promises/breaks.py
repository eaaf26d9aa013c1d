"""Each function yields the ways in which something new fails those who rely on the old."""

import math

_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def of_each(check, old, new, at=""):
    """Two dicts, whose values `check` compares."""
    for name, value in old.items():
        if name in new:
            yield from check(value, new[name], f"{at} {name}".strip())
        else:
            yield f"{at} {name}: is gone".strip()


def of_reply(old, new, at=""):
    """Objects may gain keys. All else stays, a value's JSON type too."""
    if isinstance(old, dict) and isinstance(new, dict):
        yield from of_each(of_reply, old, new, at)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        yield from of_each(of_reply, dict(enumerate(old)), dict(enumerate(new)), at)
    elif isinstance(old, float) and isinstance(new, float):
        # Statistics are computed on each request, perhaps in another order.
        if not math.isclose(old, new, rel_tol=1e-12):
            yield f"{at}: was {old}, is {new}"
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield f"{at}: was {old!r:.300}, is {new!r:.300}"


def _lost(old, new, at):
    return (f"{at}: {each!r} is gone" for each in old if each not in new)


def _demanded(old, new, at):
    return (f"{at}: {each!r} is now required" for each in new if each not in old)


def of_schema(old, new, at="", roots=None):
    """The new JSON Schema must take all that the old one takes, with the same defaults."""
    old_root, new_root = roots = roots or (old, new)
    if isinstance(old, dict) and isinstance(new, dict) and old.get("default") is not None:
        yield from of_reply(old["default"], new.get("default"), f"{at} default")
    for form in _forms(old, old_root):
        tries = [list(_of_form(form, each, at, roots)) for each in _forms(new, new_root)]
        # The nearest miss is the one that got furthest in.
        yield from min(
            tries,
            key=lambda found: (bool(found), any(x.startswith(f"{at}:") for x in found), len(found)),
            default=[f"{at}: is refused"],
        )


def _forms(schema, root):
    """Its alternatives, with references followed."""
    if isinstance(schema, bool):
        return [{}] if schema else []
    if "$ref" in schema:
        target = root
        for part in schema["$ref"].split("/")[1:]:
            target = target[part]
        return _forms(target, root)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return [form for choice in choices for form in _forms(choice, root)]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": each} for each in schema["type"]]
    return [schema]


def _of_form(old, new, at, roots):
    was, now = old.get("type"), new.get("type")
    if now not in (None, was) and (was, now) != ("integer", "number"):
        yield f"{at}: no longer takes {was or 'anything'}"
        return
    was, now = ([each["const"]] if "const" in each else each.get("enum") for each in (old, new))
    if now:
        yield from _lost(was or ["a free choice"], now, at)
    for key in new:
        is_tighter = (
            (key in _LOWER and new[key] > old.get(key, -math.inf))
            or (key in _UPPER and new[key] < old.get(key, math.inf))
            or (key == "pattern" and new[key] != old.get(key))
        )
        if is_tighter:
            yield f"{at}: {key} was {old.get(key)}, is {new[key]}"
    yield from _demanded(old.get("required", ()), new.get("required", ()), at)

    def inner(was, now, at):
        return of_schema(was, now, at, roots)

    yield from of_each(inner, old.get("properties", {}), new.get("properties", {}), at)
    for key in ("items", "additionalProperties", "propertyNames"):
        if key in new:
            yield from inner(old.get(key, True), new[key], f"{at} *")


def of_routes(old, new):
    """Two OpenAPI documents."""

    def required(operation):
        return [p["name"] for p in operation.get("parameters", ()) if p.get("required")]

    def of_operation(was, now, at):
        names = [[(p["in"], p["name"]) for p in x.get("parameters", ())] for x in (was, now)]
        yield from _lost(*names, at)
        yield from _demanded(required(was), required(now), at)
        nothing = {"type": "object", "additionalProperties": False}
        bodies = [
            x["requestBody"]["content"]["application/json"]["schema"]
            if "requestBody" in x
            else nothing
            for x in (was, now)
        ]
        yield from of_schema(*bodies, at, (old, new))

    def operations(document):
        paths = document["paths"].items()
        return {f"{verb} {path}": each for path, verbs in paths for verb, each in verbs.items()}

    yield from of_each(of_operation, operations(old), operations(new))


def of_command(old, new, at):
    def of_parameter(was, now, at):
        if now["choices"]:
            yield from _lost(was["choices"] or ["a free choice"], now["choices"], at)
        if was["many"] and not now["many"]:
            yield f"{at}: takes only one value"
        if was.get("is_flag") != now.get("is_flag"):
            yield f"{at}: differs in whether it takes a value"
        if was["default"] not in ("None", "object", now["default"]):
            yield f"{at}: the default was {was['default']}, is {now['default']}"

    arguments = new["arguments"]
    if arguments and arguments[-1]["many"]:  # It takes all the places from its own on.
        arguments = arguments + arguments[-1:] * (len(old["arguments"]) - len(arguments))
    was, now = (
        flags | {f"argument {n}": each for n, each in enumerate(places, 1)}
        for flags, places in ((old["flags"], old["arguments"]), (new["flags"], arguments))
    )
    yield from of_each(of_parameter, was, now, at)
    yield from _demanded(*([n for n, p in x.items() if p["required"]] for x in (was, now)), at)


def of_signature(old, new, at):
    def of_parameter(was, now, at):
        if now["kind"] not in (was["kind"], "POSITIONAL_OR_KEYWORD"):
            yield f"{at}: was {was['kind']}, is {now['kind']}"
        if was["default"] not in (None, now["default"]):
            yield f"{at}: the default was {was['default']}, is {now['default']}"

    was, now = ({each["name"]: each for each in x} for x in (old, new))
    yield from of_each(of_parameter, was, now, at)
    order = [each["name"] for each in old if each["kind"] in _BY_POSITION]
    if list(now)[: len(order)] != order:
        yield f"{at}: no longer begins with {order}"
    needed = [n for n, p in now.items() if p["default"] is None and "VAR_" not in p["kind"]]
    yield from _demanded(was, needed, at)


def of_python(old, new, at):
    """A function, a class or an alias."""
    if "signature" in old:
        yield from of_signature(old["signature"], new.get("signature", []), at)
    if "schema" in old:
        yield from of_schema(old["schema"], new.get("schema", False), at)
    for key in ("values", "bases"):
        yield from _lost(old.get(key, ()), new.get(key, ()), at)
    yield from _demanded(old.get("demands", ()), new.get("demands", ()), at)
    if new.get("is_frozen") and not old.get("is_frozen"):
        yield f"{at}: is now frozen"
    was, now = old.get("members", {}), new.get("members", {})
    yield from of_each(of_python, was, now, at)
    if old.get("demands"):
        # Plugins override these methods, so even an optional new parameter would break them.
        for name in was.keys() & now.keys():
            if len(now[name].get("signature", ())) > len(was[name].get("signature", ())):
                yield f"{at} {name}: has a parameter that released subclasses do not take"
