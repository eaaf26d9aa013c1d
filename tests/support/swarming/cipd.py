"""CIPD packages for the stand-in's bots: instances, and the refs and tags that name them."""

import base64
import hashlib


class Cipd:
    def __init__(self):
        self._instances = {}
        self._names = {}

    def publish(self, package, files, *versions):
        """Add an instance of executable files, point `versions` at it, and return its id."""
        digest = hashlib.sha256(repr((package, files)).encode()).digest()
        instance = base64.urlsafe_b64encode(digest + b"\x02").decode()
        self._instances[instance] = files
        self._names |= {(package, version): instance for version in (instance, *versions)}
        return instance

    def install(self, package, root):
        """The pin, or None if there is no such package or version."""
        name = package["package_name"].replace("${platform}", "${os}-${arch}")
        name = name.replace("${os}", "linux").replace("${arch}", "amd64")
        instance = self._names.get((name, package["version"]))
        if instance is None:
            return None
        for path, text in self._instances[instance].items():
            file = root / package["path"] / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
            file.chmod(0o555)
        return {"package_name": name, "version": instance, "path": package["path"]}
