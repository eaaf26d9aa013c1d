"""What AWS's S3 does and MinIO does not: each bucket answers in its own region alone."""

from tests.support.loopback import LoopbackServer

_REDIRECT = b"<Error><Code>TemporaryRedirect</Code></Error>"


class Elsewhere(LoopbackServer):
    """A bucket that redirects every request that is not signed for its region."""

    region = "ap-east-1"
    content = b"from afar"

    def serve(self, request):
        request.body()
        is_right = f"/{self.region}/s3/" in request.headers.get("Authorization", "")
        body = self.content if is_right else _REDIRECT
        request.reply(200 if is_right else 307, {"Location": f"{self.url}/moved"}, body)
