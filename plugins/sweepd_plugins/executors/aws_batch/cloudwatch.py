"""A job's stream as CloudWatch has it, and the console pages of a job."""

import threading
from urllib.parse import quote

from sweepd.plugin import Json, Link, Refused, launcher
from sweepd_plugins.executors.aws_batch.api import Aws, NoSuchResource
from sweepd_plugins.executors.aws_batch.containers import container_of

_CONSOLES = {"cn-": "console.amazonaws.cn", "us-gov-": "console.amazonaws-us-gov.com"}
# A busy stream has no last page.
_PAGES_AT_A_TIME = 50


def log_stream(job: Json) -> Json | None:
    container = container_of(job)
    options = container.get("logConfiguration", {}).get("options", {})
    if not (stream := container.get("logStreamName")):
        return None
    return {"logGroupName": options.get("awslogs-group", "/aws/batch/job"), "logStreamName": stream}


def console_links(region: str, job: Json) -> list[Link]:
    host = next(
        (host for start, host in _CONSOLES.items() if region.startswith(start)),
        "console.aws.amazon.com",
    )
    page = f"https://{host}/%s/home?region={region}#"
    links = [Link("job", f"{page % 'batch'}jobs/detail/{job['jobId']}")]
    if stream := log_stream(job):
        # The console wants names escaped twice, with `$` for the second `%`.
        group, name = (quote(text, safe="").replace("%", "$25") for text in stream.values())
        path = f"logsV2:log-groups/log-group/{group}/log-events/{name}"
        links.append(Link("cloudwatch", page % "cloudwatch" + path))
    return links


class Tail:
    """Feeds a reader from where it left off. A new process starts at the head, which is safe."""

    def __init__(self, aws: Aws, reader: launcher.JobReader) -> None:
        self._aws, self.reader = aws, reader
        self.stream: Json | None = None
        self._token: Json = {}
        self._lock = threading.Lock()

    def catch_up(self) -> bool:
        """True if it read all that has arrived."""
        with self._lock:
            for _ in range(_PAGES_AT_A_TIME):
                if not self.stream or not self._read_page(self.stream):
                    return True
            return False

    def _read_page(self, stream: Json) -> bool:
        request = {**stream, **self._token, "startFromHead": True}
        try:
            page = self._aws.call("logs", "get_log_events", request)
        except NoSuchResource:
            return False
        except Refused:
            # Tokens last a day, and an expired one would fail for ever.
            self._token = {}
            raise
        self.reader.feed("".join(f"{event['message']}\n" for event in page["events"]).encode())
        # An empty page is not the end; getting the same token back is.
        sent, self._token = self._token, {"nextToken": page["nextForwardToken"]}
        return sent != self._token
