"""A small API server on loopback, for quick tests of logic. Claims about the real one belong in tests/e2e.

with FakeApi() as fake:
    fake.put("/api/v1/nodes/a", {"spec": {}})
    api = connect(fake.kubeconfig(tmp_path))
"""

import base64
import copy
import hashlib
import json
import re
import struct
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

import jsonpatch

PATH = re.compile(r"(/api/v1|/apis/[^/]+/[^/]+)(?:/namespaces/([^/]+)(?=/))?/([^/]+)(?:/([^/]+)(?:/(.+))?)?")


class Request(NamedTuple):
    method: str
    path: str
    query: dict  # the last value of each key, but all those of "command"
    body: object
    headers: object
    client: str = ""  # the common name of the client certificate


class Answer(NamedTuple):
    status: int = 200
    body: object = None  # bytes go out as they are, all else as JSON
    headers: tuple = ()


def failure(status, message="", **headers):
    body = {"kind": "Status", "status": "Failure", "code": status, "message": message}
    return Answer(status, body, tuple((name.replace("_", "-"), str(value)) for name, value in headers.items()))


DROP = Answer(0)  # close the connection without a word


class FakeApi:
    def __init__(self, tls=None):
        self.objects = {}  # by path
        self.requests = []
        self.token = "secret"  # None lets anyone in
        self.hooks = []  # each takes a Request before it is served, and may return an Answer in its place
        self.on_exec = None  # (pod's path, command) -> (stdout, stderr, exit code)
        self.changed = threading.Condition()
        self._history = []
        self._watch_epoch = 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        self._server.handle_error = lambda request, address: None  # clients hang up on watches
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.end_watches()
        self._server.shutdown()
        self._server.server_close()

    def put(self, path, obj):
        """Store an object, with its name, namespace, uid and resourceVersion filled in."""
        _, namespace, _, name, _ = PATH.fullmatch(path).groups()
        with self.changed:
            obj, old = copy.deepcopy(obj), self.objects.get(path)
            metadata = obj.setdefault("metadata", {})
            metadata.update(name=name, resourceVersion=str(len(self._history) + 1))
            metadata.setdefault("uid", old["metadata"]["uid"] if old else str(uuid.uuid4()))
            if namespace:
                metadata["namespace"] = namespace
            self.objects[path] = obj
            self._record("MODIFIED" if old else "ADDED", path, obj)
            return obj

    def merge(self, path, patch):
        with self.changed:
            return self.put(path, _merged(self.objects[path], patch, strategic=False))

    def remove(self, path):
        with self.changed:
            obj = copy.deepcopy(self.objects.pop(path))
            obj["metadata"]["resourceVersion"] = str(len(self._history) + 1)
            self._record("DELETED", path, obj)
            if re.fullmatch(r"/api/v1/namespaces/[^/]+", path):
                for inside in [it for it in self.objects if f"{path.removeprefix('/api/v1')}/" in it]:
                    self.remove(inside)
            return obj

    def end_watches(self):
        with self.changed:
            self._watch_epoch += 1
            self.changed.notify_all()

    def writes(self):
        return [it for it in self.requests if it.method != "GET"]

    def kubeconfig(self, folder, user=None, cluster=None):
        """A kubeconfig that, like GKE's, gets its token from an exec plugin."""
        plugin = folder / "auth-plugin"
        plugin.write_text(f"#!/bin/sh\necho '{json.dumps({'status': {'token': self.token or 'any'}})}'\n")
        plugin.chmod(0o755)
        user = user or {"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": str(plugin)}}
        cluster = {"insecure-skip-tls-verify": True} if cluster is None else cluster
        config = {
            "current-context": "fake",
            "contexts": [{"name": "fake", "context": {"cluster": "fake", "user": "fake"}}],
            "clusters": [{"name": "fake", "cluster": {"server": self.url, **cluster}}],
            "users": [{"name": "fake", "user": user}],
        }
        (folder / "kubeconfig").write_text(json.dumps(config, indent=2))
        return folder / "kubeconfig"

    def service_account(self, folder):
        """A folder for connect_in_cluster(fake.url, folder)."""
        (folder / "token").write_text(self.token or "any")
        return folder

    def _record(self, kind, path, obj):
        self._history.append((kind, path, obj))
        self.changed.notify_all()

    def serve(self, request):
        match = PATH.fullmatch(request.path)
        if not match or match[5] not in (None, "status"):
            return failure(404, "the server could not find the requested resource")
        with self.changed:
            if match[4]:
                return self._serve_object(request, request.path.removesuffix("/status") if match[5] else request.path)
            return self._serve_collection(request)

    def _serve_collection(self, request):
        if request.method == "POST":
            metadata = request.body["metadata"]
            path = f"{request.path}/{metadata.get('name') or metadata['generateName'] + uuid.uuid4().hex[:5]}"
            return failure(409, "already exists") if path in self.objects else Answer(201, self.put(path, request.body))
        paths = sorted(path for path, obj in self.objects.items() if _selected(request, path, obj))
        if request.method == "DELETE":
            return Answer(200, {"items": [self.remove(path) for path in paths]})
        paths = [path for path in paths if path > request.query.get("continue", "")]
        page = paths[: int(request.query.get("limit", 0)) or None]
        metadata = {"resourceVersion": str(len(self._history))} | ({"continue": page[-1]} if page != paths else {})
        return Answer(200, {"metadata": metadata, "items": [self.objects[path] for path in page]})

    def _serve_object(self, request, path):
        if path not in self.objects:
            return failure(404, f"{path} not found")
        old = self.objects[path]
        if request.method in ("GET", "DELETE"):
            return Answer(200, old if request.method == "GET" else self.remove(path))
        kind = request.headers.get("Content-Type", "")
        try:
            if request.method == "PUT":
                new = request.body
            elif "json-patch" in kind:
                new = jsonpatch.apply_patch(old, request.body)
            else:
                new = _merged(old, request.body, strategic="strategic" in kind)
        except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException) as error:
            return failure(422, str(error))
        if new["metadata"].get("resourceVersion") not in (None, old["metadata"]["resourceVersion"]):
            return failure(409, "the object has been modified")
        return Answer(200, old if new == old else self.put(path, new))

    def changes(self, request):
        deadline = time.monotonic() + int(request.query.get("timeoutSeconds", 60))
        with self.changed:
            epoch, seen, due = self._watch_epoch, int(request.query.get("resourceVersion") or 0), []
            if not seen:
                seen, due = len(self._history), [("ADDED", path, obj) for path, obj in self.objects.items()]
        while True:
            yield from ({"type": kind, "object": obj} for kind, path, obj in due if _selected(request, path, obj))
            with self.changed:
                while len(self._history) <= seen and epoch == self._watch_epoch and time.monotonic() < deadline:
                    self.changed.wait(deadline - time.monotonic())
                if epoch != self._watch_epoch or len(self._history) <= seen:
                    return
                seen, due = len(self._history), self._history[seen:]


def _merged(old, patch, strategic):
    if not isinstance(patch, dict):
        return patch
    new = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        if value is None:
            new.pop(key, None)
        elif strategic and key == "conditions":
            by_type = {it["type"]: it for it in new.get(key, [])}
            by_type |= {it["type"]: _merged(by_type.get(it["type"]), it, strategic) for it in value}
            new[key] = [it for it in by_type.values() if it.get("$patch") != "delete"]
        else:
            new[key] = _merged(new.get(key), value, strategic)
    return new


def _selected(request, path, obj):
    folder = path.rpartition("/")[0]
    if request.path not in (folder, re.sub(r"/namespaces/[^/]+/", "/", folder)):
        return False
    for term in filter(None, request.query.get("fieldSelector", "").split(",")):
        field, _, wanted = term.partition("=")
        value = obj
        for key in {"source": "source.component"}.get(field, field).split("."):
            value = (value or {}).get(key)
        if value != wanted:
            return False
    labels = obj["metadata"].get("labels", {})
    terms = [term.partition("=") for term in request.query.get("labelSelector", "").split(",") if term]
    return all(labels.get(key) == value if equals else key in labels for key, equals, value in terms)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        fake, url = self.server.fake, urlsplit(self.path)
        query = {key: values if key == "command" else values[-1] for key, values in parse_qs(url.query).items()}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, unquote(url.path), query, json.loads(body) if body else None, self.headers)
        if certificate := fake.url.startswith("https") and self.connection.getpeercert():
            request = request._replace(client=certificate["subject"][0][0][1])
        fake.requests.append(request)
        if fake.token and self.headers.get("Authorization") != f"Bearer {fake.token}":
            self._answer(failure(401, "Unauthorized"))
        elif answer := next(filter(None, (hook(request) for hook in list(fake.hooks))), None):
            self._answer(answer)
        elif query.get("watch") in ("true", "1"):
            self._watch(fake.changes(request))
        elif request.path.endswith("/exec") and fake.on_exec:
            self._exec(*fake.on_exec(request.path.removesuffix("/exec"), query["command"]))
        else:
            self._answer(fake.serve(request))

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def _answer(self, answer):
        if answer is DROP:
            self.close_connection = True
            return
        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self._start(answer.status, [("Content-Length", len(body)), *answer.headers])
        self.wfile.write(body)

    def _watch(self, changes):
        self._start(200, [("Transfer-Encoding", "chunked")])
        for change in changes:
            line = json.dumps(change, ensure_ascii=False).encode() + b"\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        self.wfile.write(b"0\r\n\r\n")

    def _exec(self, stdout, stderr, code):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        upgrade = [("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Accept", accept)]
        self._start(101, [*upgrade, ("Sec-WebSocket-Protocol", "v4.channel.k8s.io")])
        end = {"status": "Failure", "reason": "NonZeroExitCode", "message": f"exit code {code}"}
        for channel, data in enumerate(
            [stdout, stderr, json.dumps(end if code else {"status": "Success"}).encode()], 1
        ):
            for start in range(0, len(data), 120):
                self.wfile.write(struct.pack("BBB", 0x82, len(data[start : start + 120]) + 1, channel))
                self.wfile.write(data[start : start + 120])
        self.rfile.read(1)  # until the client hangs up
        self.close_connection = True
