"""Tests downloads against a loopback server that serves archives in the official layouts."""

import hashlib
import io
import random
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bench.data import dataset_registry, http_transfer
from bench.data.download import DownloadSource
from bench.errors import BadInputError
from bench.models.weights import PretrainedWeights

ESC50_METADATA = (
    b"filename,fold,target,category,esc10,src_file,take\n1-7-A-0.wav,1,0,dog,True,7,A\n"
)
ARCHIVE_LAYOUTS = {
    "esc50": {"ESC-50-33c8/meta/esc50.csv": ESC50_METADATA, "ESC-50-33c8/audio/1-7-A-0.wav": b"x"},
    "nbac": {"NBAC-2668/audio/train/train (1).wav": b"x", "NBAC-2668/README.md": b"x"},
    "urbansound8k": {
        "UrbanSound8K/metadata/UrbanSound8K.csv": b"slice_file_name,fsID,fold,class\na.wav,1,3,x\n",
        "UrbanSound8K/audio/fold3/a.wav": b"x",
    },
}


def create_archive(files, url):
    content = io.BytesIO()
    if url.endswith(".zip"):
        with zipfile.ZipFile(content, "w") as zip_file:
            for name, data in files.items():
                zip_file.writestr(name, data)
    else:
        with tarfile.open(fileobj=content, mode="w:gz") as tar_file:
            for name, data in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                tar_file.addfile(member, io.BytesIO(data))
    return content.getvalue()


class DownloadRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.request_count += 1
        server.request_headers.append(self.headers)
        etag = f'"{hashlib.md5(server.content).hexdigest()}"'
        is_resumed = server.supports_ranges and self.headers["If-Range"] == etag
        offset = int(self.headers["Range"].removeprefix("bytes=")[:-1]) if is_resumed else 0
        size = len(server.content)
        self.send_response(206 if is_resumed else 200)
        self.send_header("ETag", etag)
        self.send_header("Content-Length", str(size - offset))
        if is_resumed:
            self.send_header("Content-Range", f"bytes {offset}-{size - 1}/{size}")
        self.end_headers()
        is_interrupted = server.request_count <= server.interruption_count
        self.wfile.write(server.content[offset:][: server.bytes_sent if is_interrupted else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), DownloadRequestHandler)
    server.request_count = server.interruption_count = 0
    server.request_headers, server.supports_ranges, server.bytes_sent = [], True, 10
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    for name, spec in dataset_registry.DATASET_REGISTRY.items():
        url = f"{server.url}/{spec.source.url.rpartition('/')[2]}"
        source = replace(spec.source, url=url, checksum=None)
        monkeypatch.setitem(dataset_registry.DATASET_REGISTRY, name, replace(spec, source=source))
    monkeypatch.setattr(
        dataset_registry, "ESC50_METADATA_MD5", hashlib.md5(ESC50_METADATA).hexdigest()
    )
    monkeypatch.setattr(dataset_registry, "NBAC_CLIP_COUNT", 1)
    monkeypatch.setattr(dataset_registry, "URBANSOUND8K_CLIP_COUNT", 1)
    monkeypatch.setattr(http_transfer, "RETRY_SECONDS", 0)
    monkeypatch.setenv("BENCH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("BENCH_WEIGHTS", str(tmp_path / "weights"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("BENCH_OFFLINE")
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", ARCHIVE_LAYOUTS)
def test_fetch_downloads_once_and_prints_licence_and_citation(server, cli, tmp_path, name):
    spec = dataset_registry.DATASET_REGISTRY[name]
    server.content = create_archive(ARCHIVE_LAYOUTS[name], spec.source.url)
    result = cli("fetch", name)
    assert result.stdout.strip() == str(tmp_path / "data" / name)
    assert spec.source.licence in result.stderr
    assert spec.source.citation in result.stderr
    assert spec.read_dataset(name, spec.fetch_directory()).official
    assert server.request_count == 1


def test_interrupted_download_is_retried_and_not_treated_as_complete(server, cli):
    server.content, server.interruption_count = create_archive(ARCHIVE_LAYOUTS["nbac"], ".zip"), 4
    assert cli("fetch", "nbac").exit_code == 2
    assert dataset_registry.DATASET_REGISTRY["nbac"].find_directory() is None
    assert cli("fetch", "nbac").exit_code == 0
    assert server.request_count == 5


@pytest.mark.parametrize("scenario", ["resumed", "no range support", "file changed"])
def test_download_resumes_partial_file_from_earlier_call(server, scenario):
    source = DownloadSource(f"{server.url}/w.h5", "MIT", "cite")
    weights = PretrainedWeights("w.h5", source, size_bytes=1 << 20)
    server.content = random.Random(0).randbytes(1 << 20)
    server.interruption_count, server.bytes_sent = 3, 1 << 17
    server.supports_ranges = scenario != "no range support"
    with pytest.raises(BadInputError, match="could not be downloaded"):
        weights.ensure_downloaded()
    if scenario == "file changed":
        server.content = server.content[::-1]
    assert weights.ensure_downloaded().read_bytes() == server.content
    expected_offset = (3 if server.supports_ranges else 1) << 17
    assert server.request_headers[-1]["Range"] == f"bytes={expected_offset}-"
    assert all(headers["User-Agent"].startswith("bench/") for headers in server.request_headers)
    assert not list(weights.path.parent.glob("*.partial"))


@pytest.mark.parametrize(
    ("name", "files", "cause"),
    [
        ("esc50", {"ESC-50/meta/esc50.csv": ESC50_METADATA}, "content failed validation"),
        ("esc50", {"../../escaped": b"x"}, "outside the extraction directory"),
        ("urbansound8k", {"../../escaped": b"x"}, "outside the extraction directory"),
    ],
)
def test_invalid_archive_is_rejected_and_leaves_no_files(server, tmp_path, name, files, cause):
    server.content = create_archive(files, dataset_registry.DATASET_REGISTRY[name].source.url)
    with pytest.raises(BadInputError, match=cause):
        dataset_registry.DATASET_REGISTRY[name].fetch_directory()
    assert [path.name for path in tmp_path.rglob("*") if path.suffix != ".lock"] == ["data"]


def test_weights_checksum_applies_to_downloads_but_not_existing_files(server):
    checksum = f"sha256:{hashlib.sha256(b'weights').hexdigest()}"
    weights = PretrainedWeights(
        "w.h5", DownloadSource(f"{server.url}/w.h5", "MIT", "cite", checksum)
    )
    server.content = b"something else"
    with pytest.raises(BadInputError, match="checksum is wrong"):
        weights.ensure_downloaded()
    server.content = b"weights"
    assert weights.ensure_downloaded().read_bytes() == b"weights"
    weights.path.write_bytes(b"my own")
    assert weights.ensure_downloaded().read_bytes() == b"my own"
    assert not weights.is_official(weights.path)


def test_hub_handle_is_downloaded_as_archive_and_cached(server):
    from bench.api.options import resolve_single_cell

    _, cell, model = resolve_single_cell("test", model={"hub": f"{server.url}/google/net/1"})
    [weights] = model.weights
    assert weights.source.url == f"{server.url}/google/net/1?tf-hub-format=compressed"
    server.content = create_archive({"./README": b"x"}, ".tar.gz")
    with pytest.raises(BadInputError, match="content failed validation"):
        weights.ensure_downloaded()
    server.content = create_archive(
        {"./saved_model.pb": b"x", "./variables/v.index": b"y"}, ".tar.gz"
    )
    assert weights.ensure_downloaded() == weights.ensure_downloaded()
    assert (weights.path / "variables/v.index").read_bytes() == b"y"
    assert (server.request_count, cell.id) == (2, "net-1-5s-pretrained-float32")


def test_connection_error_names_target_directory(server, cli, tmp_path):
    server.shutdown()
    server.server_close()
    result = cli("fetch", "esc50")
    assert result.exit_code == 2
    assert "(no connection)" in result.stderr
    assert f"contents are in {tmp_path / 'data/esc50'}" in result.stderr
