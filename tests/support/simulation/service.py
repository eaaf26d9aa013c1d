"""A daemon's HTTP API on a simulated world, for tests of policy that read what users would."""

import asyncio
from unittest import mock

import anyio.to_thread
import httpx

from sweepd.engine.watch.sweep_scan import STILL_SECONDS
from sweepd.web import app
from sweepd.web.guard import Guard
from tests.support.service import Service
from tests.support.simulation.world import World


async def _on_this_thread(work, *arguments, **_):
    return work(*arguments)


class _Transport(httpx.BaseTransport):
    """Hands each request to the real routes, which then run on the world's one thread."""

    def __init__(self, world):
        self._world = world
        self._engine = self._web = None

    def handle_request(self, request):
        world = self._world
        world.catch_up()
        if self._engine is not world.engine:
            with mock.patch.object(app, "RunEnds"):  # its thread only serves requests that wait
                self._web = app.Web(world.engine, Guard.from_settings(world.settings))
            self._engine = world.engine
        with mock.patch.object(anyio.to_thread, "run_sync", _on_this_thread):
            return asyncio.run(self._answer(request))

    async def _answer(self, request):
        response = await httpx.ASGITransport(self._web.socket_app).handle_async_request(request)
        content = await response.aread()
        return httpx.Response(response.status_code, headers=response.headers, content=content)


class SimulatedService(Service):
    """It is used as a `Service` is, but has no process and no CLI, and it runs no command.

    `script` says how each task ends, as for `World`. Time passes only in `wait` and in `world`.
    """

    def __init__(self, folder, script=lambda run, task: {}):
        self.world = world = World(folder, script)
        self.folder, self.sweeps, self.state = world.folder, world.sweeps, world.settings.state_dir
        self.http = httpx.Client(transport=_Transport(world), base_url="http://localhost/api/v1")

    def __exit__(self, *error):
        self.http.close()
        self.world.__exit__(*error)

    def restart(self):
        self.world.restart()
        return self

    def reload(self, text):
        self.world.reload(text)

    def write(self, name, text):
        return self.world.write_file(name, text)

    def drop(self, name, text):
        return self.world.watch(name, text)

    def remove(self, path):
        """Delete a sweep file, and pass the time in which an editor might put it back."""
        path.unlink()
        self.world.notice(path)
        self.world.catch_up()
        self.world.skip(STILL_SECONDS)

    def wait(self, run):
        """Return the run's record once it has ended, and all that follows from that is done."""
        self.world.wait(run)
        return self.get(f"/runs/{run}")

    def wait_until(self, condition, what=None):
        return self.world.run_until(condition)

    def refusal(self, route, body):
        """Return the error with which a POST is refused."""
        response = self.http.post(route, json=body)
        assert response.is_client_error, response.text
        return response.json()["error"]
