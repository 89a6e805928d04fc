import hashlib
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tallymc import datasets

FASTA = b">a|x\nMK\n>b|y\nML\n"


class ServesFasta(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(FASTA)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TALLYMC_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path


@pytest.fixture
def served_port():
    with HTTPServer(("127.0.0.1", 0), ServesFasta) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def point_zika_at(port, monkeypatch, content=FASTA):
    url = f"http://127.0.0.1:{port}/zika.fasta"
    download = datasets.Download(url, hashlib.sha256(content).hexdigest())
    monkeypatch.setattr(datasets, "ZIKA", download)


def test_one_download_serves_offline_too(served_port, closed_port, monkeypatch):
    for port in (served_port, closed_port):
        point_zika_at(port, monkeypatch)
        assert list(datasets.load_zika()[2]) == ["K", "L"]


def test_offline_says_where_to_put_the_file(closed_port, cache, monkeypatch):
    point_zika_at(closed_port, monkeypatch)
    with pytest.raises(OSError, match="offline") as error:
        datasets.load_zika()
    assert str(cache / "zika.fasta") in str(error.value)


def test_a_changed_download_is_not_kept(served_port, cache, monkeypatch):
    point_zika_at(served_port, monkeypatch, content=b"other")
    with pytest.raises(OSError, match="checksum"):
        datasets.load_zika()
    assert not list(cache.iterdir())


def test_the_real_files_match_their_checksums(data_dir, cache, closed_port, monkeypatch):
    shutil.copytree(data_dir / "downloads", cache, dirs_exist_ok=True)
    for name in ("CERVICAL", "ZIKA"):
        real = getattr(datasets, name)
        url = f"http://127.0.0.1:{closed_port}/{real.url.rpartition('/')[2]}"
        monkeypatch.setattr(datasets, name, real._replace(url=url))
    counts, labels = datasets.load_cervical()
    assert counts.shape == (58, 714)
    assert labels.value_counts().to_dict() == {"normal": 29, "tumour": 29}
    assert labels["T7"] == "tumour"
    assert datasets.load_zika().shape == (75, 3425)
