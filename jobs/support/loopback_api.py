"""A scriptable stand-in for an OpenAI-compatible server, on 127.0.0.1, for tests and the API benchmark."""

import base64
import hashlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Response = tuple[int, dict[str, str], bytes]


@dataclass
class Request:
    number: int
    time: float
    authorization: str
    body: dict[str, Any]

    @property
    def question(self) -> tuple[str, str]:
        """Return the SHA-256 of the image's bytes, and the prompt."""
        content = self.body["messages"][0]["content"]
        if isinstance(content, str):
            return "", content
        png = base64.b64decode(content[0]["image_url"]["url"].removeprefix("data:image/png;base64,"))
        return hashlib.sha256(png).hexdigest(), content[1]["text"]


def completion(text: Any = '{"choice": "A"}', *, usage: Any = True, finish: str = "stop", **fields: Any) -> Response:
    message = {"role": "assistant", "content": text, **fields}
    body: dict[str, Any] = {"choices": [{"message": message, "finish_reason": finish}]}
    if usage:
        body["usage"] = {"prompt_tokens": 1000, "completion_tokens": 10} if usage is True else usage
    return 200, {}, json.dumps(body).encode()


@dataclass
class Api:
    respond: Callable[[Request], Response]
    url: str = ""
    requests: list[Request] = field(default_factory=list)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_: Any) -> None:
        """Ignore a client that hangs up, which is part of the script."""


@contextmanager
def serving(respond: Callable[[Request], Response] = lambda _: completion()) -> Iterator[Api]:
    api = Api(respond)
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                request = Request(len(api.requests), time.monotonic(), self.headers.get("Authorization", ""), body)
                api.requests.append(request)
            status, headers, content = api.respond(request)
            headers = {"Content-Type": "application/json", "Content-Length": str(len(content))} | headers
            with suppress(ConnectionError):
                self.send_response(status)
                for key, value in headers.items():
                    self.send_header(key, str(value))
                self.end_headers()
                self.wfile.write(content)

        def log_message(self, *_: Any) -> None:
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        api.url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield api
        finally:
            server.shutdown()
