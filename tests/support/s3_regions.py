"""What AWS's S3 does and MinIO does not: each bucket answers in its own region alone."""

from tests.support.kube.web import LoopbackServer

_REDIRECT = b"<Error><Code>TemporaryRedirect</Code></Error>"


class Elsewhere(LoopbackServer):
    """A bucket that redirects every request that is not signed for its region."""

    region = "ap-east-1"
    content = b"from afar"

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def serve(self, request):
        request.rfile.read(int(request.headers.get("Content-Length", 0)))
        is_right = f"/{self.region}/s3/" in request.headers.get("Authorization", "")
        body = self.content if is_right else _REDIRECT
        request.send_response(200 if is_right else 307)
        request.send_header("Location", f"{self.url}/moved")
        request.send_header("Content-Length", str(len(body)))
        request.end_headers()
        request.wfile.write(body)
