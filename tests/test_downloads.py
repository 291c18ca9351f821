"""Weights from a server on loopback, which may hang up early."""

import hashlib
import io
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch

from extract.weights.checkpoints import read_weights
from extract.weights.downloads import Download
from stores.errors import WeightsError

torch.save({"weight": torch.arange(9999)}, _buffer := io.BytesIO())
WEIGHTS = _buffer.getvalue()
SHA256 = hashlib.sha256(WEIGHTS).hexdigest()


class Weights(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(404 if "absent" in self.path else 200)
        framing = {"length": ("Content-Length", len(WEIGHTS)), "chunks": CHUNKED, "none": ("X", "")}
        self.send_header(*framing[self.server.framing])
        self.send_header("ETag", f'"{SHA256}"')
        self.send_header("X-Repo-Commit", "1" * 40)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.server.downloads += 1
        body = WEIGHTS
        if self.server.framing == "chunks":
            body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        self.wfile.write(body[: self.server.cut_at])


CHUNKED = ("Transfer-Encoding", "chunked")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Weights) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.framing, server.cut_at, server.downloads = "length", None, 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["sha256", "git_blob", "no hash"])
def download(request, server):
    blob = subprocess.check_output(["git", "hash-object", "--stdin"], input=WEIGHTS)
    hashes = {"sha256": SHA256, "git_blob": blob.decode().strip()}
    return Download(f"{server.url}/w.pt", **{k: hashes[k] for k in hashes if k == request.param})


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_weights_are_downloaded_once(server, download, tmp_path):
    assert [download.locate(None)] == [download.locate(None)] == files_in(tmp_path)
    assert download.locate(None).read_bytes() == WEIGHTS and server.downloads == 1


def test_a_wrong_or_absent_file_is_refused(server, tmp_path):
    for wrong in (Download(f"{server.url}/w.pt", "0" * 64), Download(f"{server.url}/absent.pt")):
        with pytest.raises(WeightsError, match="--weights"):
            wrong.locate(None)
    assert not files_in(tmp_path)


@pytest.mark.parametrize("framing", ["length", "chunks", "none"])
def test_a_download_cut_short_is_not_kept(server, download, tmp_path, framing):
    server.framing, server.cut_at = framing, len(WEIGHTS) // 2
    with pytest.raises(WeightsError, match=f"could not download {download.url}"):
        download.locate(None)
    assert not files_in(tmp_path)
    server.cut_at = None
    assert download.locate(None).read_bytes() == WEIGHTS


def test_a_cached_file_that_is_cut_short_is_downloaded_again(download):
    download.locate(None).write_bytes(WEIGHTS[:-100])
    assert download.locate(None).read_bytes() == WEIGHTS


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_cut_anywhere_is_unreadable(tmp_path, zipped):
    path = tmp_path / "w.pt"
    torch.save({"weight": torch.ones(9)}, path, _use_new_zipfile_serialization=zipped)
    for length in reversed(range(path.stat().st_size)):
        os.truncate(path, length)
        with pytest.raises(WeightsError, match="damaged"):
            read_weights(path)


def test_a_download_from_the_hub_cut_short_is_not_kept(server, tmp_path):
    program = """
import time
time.sleep = lambda seconds: None  # between the hub's attempts
from extract.weights.downloads import HubFile
print(HubFile("some/model").locate(None))
"""
    own_hub = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    server.cut_at = 0
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | own_hub, capture_output=True, text=True
    )
    assert "WeightsError: could not download" in done.stderr and server.downloads
    assert not list(tmp_path.rglob("model.safetensors"))
