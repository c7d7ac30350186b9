"""A refusal is not tried again, whichever library reports it."""

import ftplib
import json
from http.server import BaseHTTPRequestHandler

import fsspec
import pytest

from data_tools.stores import remote, retrying
from opmix import OpmixError, open_dataset
from tests.support.data import write_large
from tests.support.web import on_loopback


class Refusing(BaseHTTPRequestHandler):
    """Answers as Google Cloud Storage does to someone who may not read a bucket."""

    def do_GET(self):
        self.server.requests.append(self.path)
        error = {"code": self.server.status, "message": "The caller does not have storage.objects.get access."}
        content = json.dumps({"error": error}).encode()
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def gcs(monkeypatch):
    with on_loopback(Refusing) as server:
        url = server.url
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
        monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # which would ask Google over gRPC
        gcsfs = pytest.importorskip("gcsfs")
        assert gcsfs.GCSFileSystem is gcsfs.core.GCSFileSystem
        for protocol in ("gs", "gcs"):
            monkeypatch.setitem(fsspec.config.conf, protocol, {"token": "anon", "endpoint_url": url, "project": "none"})
        remote._file_system.cache_clear()
        yield server
    remote._file_system.cache_clear()


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_by_gcs_is_final(gcs, monkeypatch, status):
    monkeypatch.setattr(retrying, "PAUSES", (0, 0, 0))
    gcs.status = status
    with pytest.raises(OpmixError, match=f"gs://bucket/d/manifest.json cannot be read: the server answered {status}"):
        open_dataset("gs://bucket/d")
    assert len(gcs.requests) == len(set(gcs.requests))
    with pytest.raises(OpmixError, match=f"cannot be read: the server answered {status}"):
        write_large("gs://bucket/d", frames=5)


@pytest.mark.parametrize(("error", "tries"), [(ftplib.error_perm("530 Login incorrect."), 1), (TimeoutError(), 4)])
def test_a_wrong_password_is_tried_once(monkeypatch, error, tries):
    monkeypatch.setattr(retrying, "PAUSES", (0, 0, 0))
    made = []

    def request():
        made.append(error)
        raise error

    with pytest.raises(OpmixError):
        retrying.with_retries(request, "It cannot be read", may_quote=True)
    assert len(made) == tries
