"""A Hugging Face hub on the loopback interface, which counts, stalls or refuses requests."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event

_PATH = re.compile(
    r"(?:/api/(?:model|dataset)s|/datasets)?/(\w+/\w+)/(revision|tree|resolve)/([\w.]+)/?([^?]*).*"
)


class LocalHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.commits, self.refs = [], {}, {}
        self.fault, self.released = None, Event()
        """`fault` is None, "stall" until `released`, "hang up", or an HTTP status."""

    def publish(self, repository, files, ref="main"):
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[repository, commit], self.refs[repository, ref] = files, commit
        return commit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        if hub.fault == "stall":
            hub.released.wait()
        if hub.fault in ("stall", "hang up"):
            return None
        if hub.fault or not (found := _PATH.fullmatch(self.path)):
            return self._answer(b"", hub.fault or 404)
        repository, kind, revision, name = found.groups()
        commit = hub.refs.get((repository, revision), revision)
        if (files := hub.commits.get((repository, commit))) is None:
            code = "RevisionNotFound" if (repository, "main") in hub.refs else "RepoNotFound"
            return self._answer(b"", 404, {"X-Error-Code": code})
        if kind == "resolve":
            return self._answer(
                files[name], 200, {"X-Repo-Commit": commit, "ETag": _id(files[name])}
            )
        info = {"id": repository, "sha": commit, "siblings": [{"rfilename": x} for x in files]}
        tree = [
            {"type": "file", "path": x, "size": len(y), "oid": _id(y)} for x, y in files.items()
        ]
        return self._answer(json.dumps(tree if kind == "tree" else info).encode(), 200)

    def do_HEAD(self):
        self.do_GET()

    def _answer(self, body, status, headers=()):
        self.send_response(status)
        for header in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _id(content):
    return hashlib.sha1(content).hexdigest()
