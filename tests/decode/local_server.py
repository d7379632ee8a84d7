"""A small OpenAI-compatible server on loopback, whose answers a test scripts."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


def completion(body, text, finish="stop", **more):
    said = {"message": {"content": text}} if "messages" in body else {"text": text}
    usage = more.pop("usage", None)
    return 200, {"choices": [{**said, "finish_reason": finish, **more}], "usage": usage}


def failure(status, message, **headers):
    return status, {"error": {"message": message}}, headers


def sentence(body):
    """What a chat request asks to have translated."""
    return body["messages"][-1]["content"].rpartition("\n")[2]


def shout(body):
    return completion(body, sentence(body).upper())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.keys.append(self.headers["Authorization"])
        if self.path != "/v1/models" or not self.server.models:
            return self._reply(404, {})
        return self._reply(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.keys.append(self.headers["Authorization"])
        self.server.bodies.append(body)
        if self.path != ("/v1/chat/completions" if "messages" in body else "/v1/completions"):
            self._reply(404, {"detail": "Not Found"})
        elif answer := self.server.answer(body):
            self._reply(*answer)
        else:
            self.close_connection = True

    def _reply(self, status, content, headers=()):
        data = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *unused):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving(answer=shout, models=("big",)):
    """`answer` maps a request's body to a status and a body, or to None to drop the connection."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.models, server.bodies, server.keys = answer, models, [], []
        server.origin = f"http://127.0.0.1:{server.server_port}"
        server.url = f"{server.origin}/v1"
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
