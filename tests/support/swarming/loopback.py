"""What the stand-ins for LUCI's services share."""

from tests.support.loopback import LoopbackServer


class LoopbackService(LoopbackServer):
    def answer(self, path, headers, body):
        """Status, headers and content; or None to hang up without a word."""
        raise NotImplementedError

    def serve(self, request):
        assert request.command == "POST"
        body = request.body()
        is_whole = len(body) == int(request.headers.get("Content-Length", 0))
        if is_whole and (reply := self.answer(request.path, request.headers, body)):
            request.reply(*reply)
        else:
            request.close_connection = True
