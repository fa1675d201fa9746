"""A server on loopback that stands in for the hub, and for the mirror of Multi30k's text."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mmt.vision.flickr30k import ARCHIVE, COMMIT, DATA_SET
from mmt.vision.networks import OFFICIAL_ON_THE_HUB

LISTING = f"/api/datasets/{DATA_SET}/revision/{COMMIT}"
PHOTOS = f"/datasets/{DATA_SET}/resolve/{COMMIT}/{ARCHIVE}"
WEIGHTS = f"/{OFFICIAL_ON_THE_HUB}/resolve/main/model.safetensors"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer(with_body=False)

    def do_GET(self):
        self.answer(with_body=True)

    def answer(self, with_body):
        server, path = self.server, self.path.partition("?")[0]
        text = server.text / path.removeprefix("/text/")
        if path == PHOTOS:  # as the hub sends large files
            self.start(302, 0, {"Location": "/cdn/photos"})
        elif path == "/cdn/photos":
            self.send_photos()
        elif path == LISTING:
            self.send_whole(json.dumps(server.listing).encode(), with_body)
        elif path == WEIGHTS and server.weights:
            self.send_whole(server.weights.read_bytes(), with_body)
        elif path.startswith("/text/") and text.is_file():
            self.send_whole(text.read_bytes(), with_body)
        else:
            self.start(404, 0)

    def start(self, status, length, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": length} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()

    def send_whole(self, body, with_body):
        tag = hashlib.sha256(body).hexdigest()
        self.start(200, len(body), {"ETag": f'"{tag}"', "X-Repo-Commit": COMMIT})
        if with_body:
            self.wfile.write(body)

    def send_photos(self):
        server = self.server
        first = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        server.starts.append(first)
        if not server.heeds_ranges:
            first = 0
        body = server.photos[first:]
        self.start(206 if server.heeds_ranges else 200, len(body))
        cut = server.cuts.pop(0) if server.cuts else None
        self.wfile.write(body[:cut])

    def log_message(self, *_):
        pass


@contextmanager
def serving(text, photos, weights=None):
    """Serve a folder of text, the bytes of a zip of photos, and a file of ResNet-50's weights."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.text, server.photos, server.weights = text, photos, weights
        server.cuts = []  # the bytes after which each of the next replies is cut off
        server.starts = []  # where each request for the photos wanted to start
        server.heeds_ranges = True
        large = {"size": len(photos), "sha256": hashlib.sha256(photos).hexdigest()}
        file = {"rfilename": ARCHIVE, "size": len(photos), "lfs": large | {"pointerSize": 135}}
        server.listing = {"id": DATA_SET, "sha": COMMIT, "siblings": [file]}
        address = f"http://127.0.0.1:{server.server_port}"
        server.environment = {
            "HF_ENDPOINT": address,
            "MMT_MULTI30K_URL": f"{address}/text",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_XET": "1",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
