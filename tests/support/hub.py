"""A server on loopback that answers huggingface_hub as the Hub does, for the one repository lab/waves."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote

import fsspec
import pytest

from data_tools.stores import remote
from tests.support.web import on_loopback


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
        api = f"/api/{server.kind}/lab/waves"
        if path in (api, f"{api}/revision/main"):
            return self.answer({"id": "lab/waves", "sha": "0" * 40})
        if path.startswith(f"{api}/tree/main"):
            return self.list(path.removeprefix(f"{api}/tree/main").strip("/"))
        if not path.startswith(f"/{server.kind}/lab/waves/resolve/main/".removeprefix("/models")):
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
        if self.path.endswith("/validate-yaml"):
            return self.answer({})
        if "/paths-info/" in self.path:
            asked = {name: server.files[name] for name in parse_qs(body.decode())["paths"] if name in server.files}
            return self.answer(
                [{"path": n, "type": "file", "size": len(c), "oid": _blob_id(c)} for n, c in asked.items()]
            )
        if "/preupload/" in self.path:
            names = [file["path"] for file in json.loads(body)["files"]]
            modes = {name: "lfs" if name.endswith((".tar", ".safetensors")) else "regular" for name in names}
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


def serving_hub(kind):
    """`commits` has the files after each commit, `sent` counts bytes, and `refusals` are the next commits' statuses."""
    state = {"files": {}, "large": {}, "commits": [], "refusals": [], "sent": 0, "kind": kind}
    return on_loopback(_Handler, **state, lock=threading.Lock(), on_commit=lambda: None)


@contextmanager
def in_place_of_the_hub(monkeypatch, tmp_path, kind="datasets"):
    """The server, with all of huggingface_hub pointed at it."""
    with serving_hub(kind) as server:
        settings = {"HF_HUB_DISABLE_XET": True, "HF_HUB_DISABLE_TELEMETRY": True}
        names = {"HF_ENDPOINT": server.url, "HF_HOME": tmp_path / "hf", "HF_TOKEN": "hf_dummy", "no_proxy": "127.0.0.1"}
        for name, value in (names | settings).items():
            monkeypatch.setenv(name, str(value))
        constants = pytest.importorskip("huggingface_hub.constants")
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        addresses = {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": template}
        for name, value in (settings | addresses).items():  # it reads the environment only once
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": server.url, "token": "hf_dummy"})
        remote._file_system.cache_clear()
        yield server
    remote._file_system.cache_clear()
