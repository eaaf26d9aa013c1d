"""The actions of Batch, CloudWatch Logs and ECR that the stand-in serves."""

import fnmatch
import json

from tests.support.aws_batch import rules
from tests.support.aws_batch.jobs import ARN, Job, now_ms
from tests.support.aws_batch.rules import AwsError, require


def page(key, entries, request, largest):
    size, start = request.get("maxResults", 100), int(request.get("nextToken", 0))
    require(1 <= size <= largest, f"maxResults must be between 1 and {largest}")
    more = {"nextToken": str(start + size)} if len(entries) > start + size else {}
    return {key: entries[start : start + size]} | more


class Service:
    """Methods are named as AWS names its actions."""

    def __init__(self, fleet):
        self.fleet = fleet
        self.queues = {"bench": False, "shared": True}
        """Name to whether it is a fair-share queue."""
        self.definitions, self.submitted, self.jobs = [], [], {}
        self.images = {}
        """`repository:tag` in ECR to its digest."""
        self.hide_new_jobs = False
        self.spawns_late = False
        """An array is PENDING with no child to be seen, until they are made visible and queued."""
        self.unlisted = set()
        """Ids that ListJobs misses, as it may when a job changes state."""
        self.log_delay = 0.0

    def RegisterJobDefinition(self, request):
        rules.check_definition(request)
        name = request["jobDefinitionName"]
        revision = 1 + sum(x["jobDefinitionName"] == name for x in self.definitions)
        arn = f"{ARN}:job-definition/{name}:{revision}"
        reply = {"jobDefinitionName": name, "jobDefinitionArn": arn, "revision": revision}
        self.definitions.append(request | reply | {"status": "ACTIVE"})
        return reply

    def DescribeJobDefinitions(self, request):
        names = request.get("jobDefinitions", [])
        require(not (names and "jobDefinitionName" in request), "give one kind of name")
        found = [x for name in names for x in self._definitions(name) if ":" in name]
        found += self._definitions(request.get("jobDefinitionName", ""))
        found = [x for x in found if x["status"] == request.get("status", x["status"])]
        return page("jobDefinitions", found, request, 100)

    def _definitions(self, name):
        return [
            x
            for x in self.definitions
            if name
            in (x["jobDefinitionName"], x["jobDefinitionArn"], x["jobDefinitionArn"].split("/")[1])
        ]

    def SubmitJob(self, request):
        self._check_queue(request["jobQueue"])
        active = [x for x in self._definitions(request["jobDefinition"]) if x["status"] == "ACTIVE"]
        require(active, f"JobDefinition {request['jobDefinition']} not found")
        rules.check_submission(request, active[-1], self.queues[request["jobQueue"]])
        # The stand-in has no retries, so nothing may pass here that relies on them.
        retries = request.get("retryStrategy") or active[-1].get("retryStrategy", {"attempts": 1})
        require(retries["attempts"] == 1, "the stand-in makes one attempt only")
        job = Job(request, active[-1])
        for each in (job, *job.children):
            each.visible = not self.hide_new_jobs
            self.jobs[each.id] = each
        self.submitted.append(job)
        if len(json.dumps(rules.overridden(request))) > 8192:
            reason = "Container Overrides length must be at most 8192"
            self.fleet.terminate(job, {"statusReason": reason})
        if self.spawns_late:
            for child in job.children:
                child.visible = False
        else:
            self.fleet.enqueue(job)
        return {"jobName": request["jobName"], "jobId": job.id}

    def _check_queue(self, name):
        require(name in self.queues, f"JobQueue {name} not found")

    def _known(self, job_id):
        job = self.jobs.get(job_id)
        return job if job and job.visible else None

    def DescribeJobs(self, request):
        require(1 <= len(request["jobs"]) <= 100, "jobs must hold between 1 and 100 ids")
        found = filter(None, map(self._known, request["jobs"]))
        # No order is promised.
        return {"jobs": [job.detail() for job in found][::-1]}

    def ListJobs(self, request):
        require(("jobQueue" in request) != ("arrayJobId" in request), "give a queue or an array")
        filters = request.get("filters", [])
        if "arrayJobId" in request:
            require(not filters, "filters do not apply to child jobs")
            parent = self._known(request["arrayJobId"])
            require(parent and parent.children, "no such array job")
            jobs = parent.children
        else:
            self._check_queue(request["jobQueue"])
            jobs = [x for x in self.submitted[::-1] if x.request["jobQueue"] == request["jobQueue"]]
        if filters:
            require([x["name"] for x in filters] == ["JOB_NAME"], "one JOB_NAME filter only")
            pattern = filters[0]["values"][0].lower()
            jobs = [x for x in jobs if fnmatch.fnmatchcase(x.request["jobName"].lower(), pattern)]
        else:
            jobs = [x for x in jobs if x.status == request.get("jobStatus", "RUNNING")]
        jobs = [x for x in jobs if x.visible and x.id not in self.unlisted]
        reply = page("jobSummaryList", jobs, request, 100 if filters else 1000)
        return reply | {"jobSummaryList": [job.summary() for job in reply["jobSummaryList"]]}

    def TerminateJob(self, request, running_too=True):
        require(len(request["reason"]) <= 1024, "reason is too long")
        if job := self._known(request["jobId"]):
            self.fleet.terminate(job, {"statusReason": request["reason"]}, running_too)
        return {}

    def CancelJob(self, request):
        return self.TerminateJob(request, running_too=False)

    def GetLogEvents(self, request):
        events = self.fleet.streams.get(request["logStreamName"])
        if request["logGroupName"] != "/aws/batch/job" or events is None:
            raise AwsError("The specified log stream does not exist.", "ResourceNotFoundException")
        require(request.get("startFromHead"), "without startFromHead the start is missed")
        # The first page is empty though more follows, as is allowed.
        if "nextToken" not in request:
            return {"events": [], "nextForwardToken": "f/0"}
        start, arrived = int(request["nextToken"][2:]), now_ms() - self.log_delay * 1000
        found = [
            {"timestamp": at, "message": message}
            for at, message in events[start : start + 400]
            if at <= arrived
        ]
        return {"events": found, "nextForwardToken": f"f/{start + len(found)}"}

    def DescribeImages(self, request):
        name = f"{request['repositoryName']}:{request['imageIds'][0]['imageTag']}"
        if name not in self.images:
            raise AwsError(f"The image {name} does not exist", "ImageNotFoundException")
        return {"imageDetails": [{"imageDigest": self.images[name]}]}
