"""A server on loopback that answers huggingface_hub as the Hub does, for the one repository lab/waves."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

from tests.support.web import on_loopback

_API = "/api/datasets/lab/waves"


def _blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, content, status=200, error=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        if error:
            self.send_header("X-Error-Code", error)
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self):
        server = self.server
        path = unquote(self.path.partition("?")[0])
        server.requests.append(path)
        if path in (_API, f"{_API}/revision/main"):
            return self.answer({"id": "lab/waves", "sha": "0" * 40})
        if path.startswith(f"{_API}/tree/main"):
            return self.list(path.removeprefix(f"{_API}/tree/main").strip("/"))
        if not path.startswith("/datasets/lab/waves/resolve/main/"):
            return self.answer({}, 404, "RepoNotFound")
        if (content := server.files.get(path.partition("/resolve/main/")[2])) is None:
            return self.answer({}, 404, "EntryNotFound")
        if span := re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
            content = content[int(span[1]) : int(span[2]) + 1]
        server.sent += len(content)
        return self.answer(content, 206 if span else 200)

    def list(self, folder):
        prefix = f"{folder}/".lstrip("/")
        entries = {}
        for name, content in dict(self.server.files).items():
            if name.startswith(prefix):
                top, is_folder, _ = name.removeprefix(prefix).partition("/")
                kind = {"type": "directory", "oid": "0"} if is_folder else {"type": "file", "oid": _blob_id(content)}
                entries[top] = {"path": prefix + top, "size": len(content), **kind}
        return self.answer({}, 404, "EntryNotFound") if folder and not entries else self.answer([*entries.values()])

    def do_PUT(self):
        self.server.large[self.path[1:]] = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer({})

    def do_POST(self):
        server = self.server
        server.requests.append(self.path)
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "/preupload/" in self.path:
            names = [file["path"] for file in json.loads(body)["files"]]
            modes = {name: "lfs" if name.endswith(".tar") else "regular" for name in names}
            return self.answer({"files": [{"path": n, "uploadMode": modes[n], "shouldIgnore": False} for n in names]})
        if self.path.endswith("/objects/batch"):
            objects = json.loads(body)["objects"]
            uploads = [one | {"actions": {"upload": {"href": f"{server.url}/{one['oid']}"}}} for one in objects]
            return self.answer({"objects": uploads})
        if server.refusals:
            return self.answer({}, server.refusals.pop(0))
        with server.lock:
            return self.commit([json.loads(line) for line in body.splitlines()[1:]])

    def commit(self, changes):
        server = self.server
        files = dict(server.files)
        for change in changes:
            kind, value = change["key"], change["value"]
            name = value["path"]
            if kind in ("file", "lfsFile"):
                files[name] = base64.b64decode(value["content"]) if kind == "file" else server.large[value["oid"]]
                continue
            gone = [one for one in files if (one == name if kind == "deletedFile" else one.startswith(f"{name}/"))]
            if not gone:
                return self.answer({}, 404, "EntryNotFound")
            files = {one: content for one, content in files.items() if one not in gone}
        server.files = files
        server.commits.append(files)
        server.on_commit()
        return self.answer({"commitUrl": f"{server.url}/datasets/lab/waves/commit/{'0' * 40}", "commitOid": "0" * 40})

    def log_message(self, *arguments):
        pass


def serving_hub():
    """`commits` has the files after each commit, `sent` counts bytes, and `refusals` are the next commits' statuses."""
    state = {"files": {}, "large": {}, "commits": [], "refusals": [], "sent": 0}
    return on_loopback(_Handler, **state, lock=threading.Lock(), on_commit=lambda: None)
