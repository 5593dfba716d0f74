"""The fake API server as a simulated agent reaches it: with latency, and not at all from a node that is cut off."""

import json

from podpatch.cluster.transport.api import Api, WatchEvent
from podpatch.cluster.transport.errors import NoCluster
from tests.cluster.fake_api import FakeApi, Request, _selected
from tests.simulation.scheduler import Event


class ApiServer(FakeApi):
    def __init__(self, scheduler, chance):
        super().__init__()
        self.scheduler, self._chance = scheduler, chance
        self.slow_share = 0  # of requests and watch events, which then take up to two seconds
        self.agent_requests = []  # the time, the node, the method and the path of each
        self.next_change = Event(scheduler)

    def delay(self):
        is_slow = self._chance.random() < self.slow_share
        self.scheduler.sleep(self._chance.uniform(0.002, 2 if is_slow else 0.02))

    def history_from(self, version):
        return self._history[version:]

    def _record(self, kind, path, obj):
        super()._record(kind, path, obj)
        self.next_change.set()
        self.next_change = Event(self.scheduler)


class AgentApi(Api):
    def __init__(self, server, machine):
        self.name, self.server, self._retries = "the cluster", "simulated", 0
        self._server, self._machine = server, machine

    def close(self):
        pass

    def request(self, method, path, *, query=None, body=None, headers=None, timeout=None):
        server = self._server
        self._travel()
        server.agent_requests.append((server.scheduler.now, self._machine.name, method, path))
        answer = server.serve(Request(method, path, query or {}, json.loads(body) if body else None, headers or {}))
        data = json.dumps(answer.body).encode()
        self._travel()
        if answer.status >= 300:
            raise self._failure(answer.status, answer.body["message"])
        return data

    def watch(self, path, *, query, seconds, silence):
        server, request = self._server, Request("GET", path, query, None, {})
        seen, ends = int(query["resourceVersion"]), server.scheduler.now + seconds
        while server.scheduler.now < ends:
            if not server.history_from(seen):
                server.next_change.wait(ends - server.scheduler.now)
            changes = server.history_from(seen)
            seen += len(changes)
            for kind, changed, obj in changes:
                if _selected(request, changed, obj):
                    self._travel()
                    yield WatchEvent(kind, obj)

    def _travel(self):
        if self._machine.is_cut_off:
            self._server.scheduler.sleep(10)
            raise NoCluster("can't reach the API server: it did not answer in time")
        self._server.delay()
