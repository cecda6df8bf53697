"""A read-only S3 on loopback that serves a folder, counts what it sends, and fails on demand."""

import os
import socket
import struct
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

import pyarrow.fs

BUCKET, KEY, SECRET, REGION = "lake", "test", "test", "us-east-1"
LISTING = "<list>"
_CODES = {403: "AccessDenied", 404: "NoSuchKey", 500: "InternalError", 503: "SlowDown"}
_SEND_BYTES = 256 << 10


class Store(ThreadingHTTPServer):
    """Serves `folder` as the bucket `lake`, inside a `with` block.

    `requests` and `sent` count by key, and listings under `LISTING`. `fault` is None, or a
    function from a request's method and key to None, a status, "reset", "cut" (a reset halfway
    through the body) or "hang". `faults` counts those that fired.
    """

    request_queue_size = 1024

    def __init__(self, folder, latency=0.0, rate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.latency, self.rate = Path(folder), latency, rate
        self.endpoint = f"127.0.0.1:{self.server_port}"
        self.requests, self.sent, self.faults = Counter(), Counter(), Counter()
        self.fault = None
        self.lock, self.closed = threading.Lock(), threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def url(self, key=""):
        """A URL that Arrow opens with no other setting."""
        options = f"region={REGION}&scheme=http&endpoint_override={self.endpoint}"
        return f"s3://{KEY}:{SECRET}@{BUCKET}/{key}?{options}"

    def filesystem(self, **options):
        """For paths that start with `lake/`."""
        return pyarrow.fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region=REGION,
            scheme="http",
            endpoint_override=self.endpoint,
            **options,
        )

    @contextmanager
    def failing(self, how, keys=""):
        """Answer so, for the keys that start with `keys`."""
        self.fault = lambda method, key: how if key.startswith(keys) else None
        try:
            yield
        finally:
            self.fault = None

    def fail_for(self, seconds, how=503, keys=""):
        """Answer so for some time, which starts with the next request for such a key."""
        began = []

        def fault(method, key):
            if not key.startswith(keys):
                return None
            began.append(time.monotonic())
            return how if began[-1] < began[0] + seconds else None

        self.fault = fault

    def handle_error(self, request, client_address):
        """A client may be killed at any moment."""

    def count(self, counter, key, amount=1):
        with self.lock:
            counter[key] += amount


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        store, url = self.server, urlsplit(self.path)
        bucket, _, key = unquote(url.path)[1:].partition("/")
        query = dict(parse_qsl(url.query))
        self.key = key or LISTING
        store.count(store.requests, self.key)
        time.sleep(store.latency)
        fault = store.fault
        self.how = fault and fault(self.command, self.key)
        if self.how:
            store.count(store.faults, self.how)
        if self.how in ("reset", "hang"):
            store.closed.wait(None if self.how == "hang" else 0)
            self._reset()
        elif isinstance(self.how, int):
            self._refuse(self.how)
        elif bucket != BUCKET:
            self._refuse(404, "NoSuchBucket")
        elif not key:
            self._answer(200, _listing(store.folder, query).encode())
        elif (store.folder / key).is_file():
            self._object(store.folder / key)
        else:
            self._refuse(404)

    do_HEAD = do_GET

    def _object(self, path):
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            size = status.st_size
            headers = {
                "ETag": _tag(status),
                "Last-Modified": formatdate(status.st_mtime, usegmt=True),
            }
            if self.command == "HEAD":
                return self._answer(200, b"", {**headers, "Content-Length": size})
            if "Range" not in self.headers:
                return self._answer(200, file.read(), headers)
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            start = int(first) if first else max(0, size - int(last))
            stop = min(size, int(last) + 1) if first and last else size
            if start >= stop:
                return self._refuse(416, "InvalidRange")
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
            return self._answer(206, os.pread(file.fileno(), stop - start, start), headers)

    def _refuse(self, status, code=None):
        code = code or _CODES.get(status, "")
        self._answer(status, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode())

    def _answer(self, status, body, headers=None):
        store, began = self.server, time.monotonic()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        body = memoryview(body)[: len(body) // 2 if self.how == "cut" else None]
        for at in range(0, len(body), _SEND_BYTES):
            some = body[at : at + _SEND_BYTES]
            if store.rate:
                time.sleep(max(0, began + (at + len(some)) / store.rate - time.monotonic()))
            store.count(store.sent, self.key, len(some) if status < 300 else 0)
            self.wfile.write(some)
        if self.how == "cut":
            self._reset()

    def _reset(self):
        self.close_connection = True
        with suppress(OSError):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()


def _listing(folder, query):
    prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
    after = query.get("continuation-token") or query.get("start-after", "")
    names = set()
    for parent, _, files in os.walk(folder / prefix.rpartition("/")[0]):
        inside = os.path.join(parent, "")[len(str(folder)) + 1 :]
        for key in (inside + name for name in files):
            if key.startswith(prefix):
                end = key.find(delimiter, len(prefix)) if delimiter else -1
                names.add(key if end < 0 else key[: end + 1])
    left = sorted(name for name in names if name > after)
    page = left[: int(query.get("max-keys", 1000))]
    more = len(page) < len(left)
    token = f"<NextContinuationToken>{escape(page[-1])}</NextContinuationToken>" if more else ""
    return (
        f"<ListBucketResult><Name>{BUCKET}</Name><Prefix>{escape(prefix)}</Prefix>"
        f"<KeyCount>{len(page)}</KeyCount><IsTruncated>{str(more).lower()}</IsTruncated>{token}"
        f"{''.join(_entry(folder, name) for name in page)}</ListBucketResult>"
    )


def _entry(folder, name):
    if name.endswith("/"):
        return f"<CommonPrefixes><Prefix>{escape(name)}</Prefix></CommonPrefixes>"
    status = os.stat(os.path.join(folder, name))
    modified = datetime.fromtimestamp(status.st_mtime, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")[:-3]
    return (
        f"<Contents><Key>{escape(name)}</Key><LastModified>{modified}Z</LastModified>"
        f"<ETag>{_tag(status)}</ETag><Size>{status.st_size}</Size></Contents>"
    )


def _tag(status):
    return f'"{status.st_mtime_ns:x}{status.st_size:x}"'
