"""`--data hf:NAME` through the hub's own client, against a mock on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest

from mmt.data.readers.download import located
from mmt.errors import InputError
from mmt.trial.data_folder import DataFolder
from tests.data import distributed
from tests.toys import write_lines


class Hub(BaseHTTPRequestHandler):
    """It has one data set, `lab/captions`: the files of `server.folder`."""

    def do_HEAD(self):
        paths = (path for path in sorted(self.server.folder.rglob("*")) if path.is_file())
        files = {str(path.relative_to(self.server.folder)): path.read_bytes() for path in paths}
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        listing = {
            "id": "lab/captions",
            "sha": commit,
            "siblings": [{"rfilename": n} for n in files],
        }
        pages = {f"/datasets/lab/captions/resolve/{commit}/{n}": data for n, data in files.items()}
        pages["/api/datasets/lab/captions"] = json.dumps(listing).encode()
        body = pages.get(self.path.partition("?")[0]) if self.server.is_up else None
        self.send_response(200 if body else 404)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", f'"{hashlib.sha1(body or b"").hexdigest()}"')
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        return body or b""

    def do_GET(self):
        self.server.fetched += [self.path] * ("resolve" in self.path)
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.fetched, server.is_up = tmp_path / "hub", [], True
        server.folder.mkdir()
        distributed.parquet(server.folder)
        address, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("MMT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        huggingface_hub.close_session()  # one made earlier may hold a proxy
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
        huggingface_hub.close_session()


def splits(root):
    return DataFolder(root).splits("en-de")


def test_a_data_set_is_fetched_once_and_serves_without_the_hub(hub, mmt):
    done = mmt("check", "--data", "hf:lab/captions")
    assert "train: 24 sentences" in done.stdout and len(hub.fetched) == 6
    assert splits(located("hf:lab/captions")) == splits(hub.folder) and len(hub.fetched) == 6
    hub.is_up = False
    done = mmt("check", "--data", "hf:lab/captions")
    assert done.returncode == 0 and "The copy from commit" in done.stderr


def test_a_cut_file_and_a_new_commit_are_fetched_and_the_users_files_stay(hub):
    root = located("hf:lab/captions")
    own = write_lines(root / "corpus.yaml", ["segmented: false"])
    (root / "data/test-00001-of-00002.parquet").write_bytes(b"")
    assert splits(located("hf:lab/captions")) == splits(hub.folder) and len(hub.fetched) == 7
    for shard in hub.folder.glob("data/test-*"):
        shard.unlink()
    assert list(splits(located("hf:lab/captions"))) == ["train", "val"] and own.exists()


def test_a_folder_is_fetched_alone_and_a_wrong_name_is_told(hub):
    distributed.write_sides(hub.folder / "small", "{}.{}")
    assert splits(located("hf:lab/captions/small")) == splits(hub.folder / "small")
    assert all("/small/" in path for path in hub.fetched)
    for name, message in {
        "lab/other": "no such name",
        "lab/captions/x": "no files",
        "../a": "Write",
    }.items():
        with pytest.raises(InputError, match=message):
            located(f"hf:{name}")
