"""A stand-in for LUCI's `cas` program, over a folder: `cas.py STORE archive|download FLAGS`.

A file named `failure` in the store makes every call fail with the class that it holds.
"""

import hashlib
import json
import os
import sys

EMPTY = f"{hashlib.sha256().hexdigest()}/0"
FLAGS = {
    "archive": {"-cas-instance", "-paths", "-dump-digest"},
    "download": {"-cas-instance", "-digest", "-dir"},
}
OPTIONAL_FLAGS = {"-dump-json", "-service-account-json", "-log-level"}


class Store:
    def __init__(self, folder, instance):
        self.folder = os.path.join(folder, instance)

    def archive(self, root):
        """As in CAS, only content, names, links and the executable bit are kept."""
        entries = {}
        for entry in sorted(os.scandir(root), key=lambda entry: entry.name):
            if entry.is_symlink():
                entries[entry.name] = ["link", os.readlink(entry)]
            elif entry.is_dir():
                entries[entry.name] = ["folder", self.archive(entry)]
            else:
                with open(entry, "rb") as file:
                    kind = "program" if entry.stat().st_mode & 0o100 else "file"
                    entries[entry.name] = [kind, self._put(file.read())]
        return self._put(json.dumps(entries).encode()) if entries else EMPTY

    def download(self, digest, root):
        """Raises `KeyError` for a digest that is not there."""
        os.makedirs(root, exist_ok=True)
        entries = {} if digest == EMPTY else json.loads(self._get(digest))
        for name, (kind, value) in entries.items():
            path = os.path.join(root, name)
            if kind == "link":
                os.symlink(value, path)
            elif kind == "folder":
                self.download(value, path)
            else:
                with open(path, "wb") as file:
                    file.write(self._get(value))
                os.chmod(path, 0o500 if kind == "program" else 0o400)

    def _put(self, content):
        digest = f"{hashlib.sha256(content).hexdigest()}/{len(content)}"
        os.makedirs(self.folder, exist_ok=True)
        partial = os.path.join(self.folder, os.urandom(8).hex())
        with open(partial, "wb") as file:
            file.write(content)
        os.replace(partial, self._path(digest))
        return digest

    def _get(self, digest):
        try:
            with open(self._path(digest), "rb") as file:
                return file.read()
        except FileNotFoundError:
            raise KeyError(digest) from None

    def _path(self, digest):
        return os.path.join(self.folder, digest.replace("/", "-"))


def run(folder, verb, flags):
    """The result's class, as `-dump-json` records it."""
    if verb not in FLAGS or set(flags) - OPTIONAL_FLAGS != FLAGS[verb]:
        return "arguments_invalid"
    with open(os.path.join(folder, "calls"), "a") as calls:
        print(verb, *flags, file=calls)
    if os.path.exists(failure := os.path.join(folder, "failure")):
        with open(failure) as file:
            return file.read()
    store = Store(folder, flags["-cas-instance"])
    if verb == "archive":
        root, colon, below = flags["-paths"].partition(":")
        if not colon or ":" in below or not os.path.isabs(root):
            return "arguments_invalid"
        with open(flags["-dump-digest"], "w") as file:
            file.write(store.archive(os.path.join(root, below)))
        return "success"
    try:
        store.download(flags["-digest"], flags["-dir"])
    except KeyError:
        return "digest_invalid"
    return "success"


def main(folder, verb, *arguments):
    flags = dict(zip(arguments[::2], arguments[1::2], strict=True))
    result = run(folder, verb, flags)
    if "-dump-json" in flags:
        with open(flags["-dump-json"], "w") as file:
            json.dump({"result": result}, file)
    return None if result == "success" else f"cas: {verb} failed: {result}"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
