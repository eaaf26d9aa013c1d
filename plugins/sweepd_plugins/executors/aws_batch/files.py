"""A batch's folder in S3: the manifest and inputs going out, and results coming back."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from importlib import resources
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from sweepd.plugin import Batch, Input, Json, NotFound, ObjectStore, Task, launcher
from sweepd_plugins.executors.staging import Staging

# Each child reads one file of the manifest, so a large array does not cost its size squared.
_TASKS_PER_FILE = 200
# What travels in the stream is also paid for in CloudWatch.
_INLINE_LIMIT = 16 * 2**10


class BatchFiles:
    def __init__(self, store: ObjectStore, batch: Batch, folder: Path) -> None:
        self._store, self._batch, self._folder = store, batch, folder
        self._staging = Staging(store, batch, folder)

    def publish(self) -> Json:
        """Upload all that the jobs read, and return the container overrides that lead to it."""
        jobs = range(len(self._batch.jobs))
        share = max(1, _TASKS_PER_FILE // max(map(len, self._batch.jobs)))
        transport = launcher.Transport(
            fetch=self._fetch,
            send=lambda task: ("sw_s3_put", f"{task.position}.tar"),
            keep=("sw_keep_in_s3",),
            inline_limit=_INLINE_LIMIT,
            prelude='sw_keep_in_s3() { sw_s3_put "$sw_job.stream" "$1"; }',
        )
        # A job runs in a container even if its own definition is what names the image.
        batch = replace(self._batch, shape=replace(self._batch.shape, image="its definition's"))
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._folder) as file:
            for first in jobs[::share]:
                text = launcher.script(batch, transport, jobs[first : first + share])
                Path(file.name).write_bytes(text)
                self._store.put(self._key(f"manifest/{first // share}.sh"), Path(file.name))
        return self._overrides(share)

    def stream(self, array_id: str, job: int) -> Iterator[bytes]:
        """Read a job's stream. Raise `NotFound` if the job died before it could upload it."""
        return self._store.read(self._key(f"results/{array_id}/{job}.stream"))

    def retrieve(self, array_id: str, task: Task, target: Path) -> bool:
        uri = self._store.uri(self._key(f"results/{array_id}/{task.position}.tar"))
        try:
            self._store.download(uri, target)
        except NotFound:
            return False
        return True

    def delete(self) -> None:
        self._staging.delete()

    def _overrides(self, jobs_per_file: int) -> Json:
        uri = self._store.uri(self._staging.prefix)
        url, region = self._address(uri)
        env = {
            "SWEEPD_S3_URI": uri,
            "SWEEPD_S3_URL": url,
            "SWEEPD_S3_REGION": region,
            "SWEEPD_S3_ENDPOINT": self._store.job_endpoint,
            "SWEEPD_JOBS_PER_FILE": str(jobs_per_file),
        }
        bootstrap = (resources.files(__package__) / "bootstrap.sh").read_text()
        return {
            "command": ["sh", "-c", launcher.compact(bootstrap)],
            "environment": [{"name": name, "value": value} for name, value in env.items() if value],
        }

    def _fetch(self, task: Task, file: Input) -> launcher.Command:
        uri = self._staging.locate(task, file)
        url, region = self._address(uri)
        return ("sw_s3_get", url, uri, f'"{file.digest}"' if file.uri else "", region)

    def _address(self, uri: str) -> tuple[str, str]:
        """Return the URL and signing region, from a presigned URL: the store knows AWS's rules."""
        url = urlsplit(self._store.presign("GET", uri, 60))
        scope = parse_qs(url.query)["X-Amz-Credential"][0].split("/")
        return url._replace(query="").geturl(), scope[-3]

    def _key(self, name: str) -> str:
        return f"{self._staging.prefix}/{name}"
