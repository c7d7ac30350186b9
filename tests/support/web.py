"""A web server on loopback that serves a folder, and can be told to misbehave."""

import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        fault = server.faults.pop(0) if server.faults else None
        path = server.folder / self.path.partition("?")[0].lstrip("/")
        fault = server.faults_of_files.get(path.name, fault)
        if isinstance(fault, dict):  # the headers of a refusal
            self.send_response(429)
            for header in (fault | {"Content-Length": "0"}).items():
                self.send_header(*header)
            return self.end_headers()
        if fault == "busy" or not path.is_file():
            return self.send_error(503 if fault else 404)
        if fault == "endless":
            self.send_response(200)
            self.end_headers()
            with suppress(ConnectionError):
                while True:
                    self.wfile.write(bytes(2**16))
            return None
        content = path.read_bytes()
        span = server.has_ranges and re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        content = content[int(span[1]) : int(span[2]) + 1] if span else content
        self.send_response(206 if span else 200)
        if fault != "cut":  # then only the end of the connection ends the answer
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(
            {"dropped": content[:100], "cut": content[:100], "garbled": content[::-1], None: content}[fault]
        )

    def do_PUT(self):
        path = self.server.folder / self.path.partition("?")[0].lstrip("/")
        content = self.rfile.read(int(self.headers["Content-Length"]))
        if path.name in self.server.read_only:
            return self.send_error(405)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        self.server.written.append(path.name)
        self.send_response(201)
        return self.end_headers()

    def do_DELETE(self):
        (self.server.folder / self.path.partition("?")[0].lstrip("/")).unlink()
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def on_loopback(handler, **state):
    """A server that answers by `handler`, and has its `url`, a list for its `requests` and this state as attributes."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(state, requests=[], url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def serving(folder, has_ranges=True):
    """`faults` befall the next requests, and `faults_of_files` all those for a name."""
    state = {"faults": [], "faults_of_files": {}, "read_only": [], "written": []}
    return on_loopback(_Handler, folder=folder, has_ranges=has_ranges, **state)
