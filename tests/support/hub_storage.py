"""The Hub's storage of large files on loopback: signed LFS uploads, in one part or several, and Xet's."""

import hashlib
import io
import json
import struct

import pyarrow as pa

from tests.support.http_server import HttpServer, Reply

SIGNATURE, XET_TOKEN = "upload-signature-7f3a", "xet-access-token-91c2"
PART_BYTES = 20_000
_SHARD_BOOKEND, _HAS_VERIFICATION, _HAS_SHA256 = b"\xff" * 32, 1 << 31, 1 << 30


def make_json_reply(value, status=200, **headers):
    return Reply(status, json.dumps(value).encode(), {"Content-Type": "application/json", **headers})


def _format_hash(data):
    """Xet writes a hash as four little-endian 64-bit words."""
    return "".join(f"{word:016x}" for word in struct.unpack("<4Q", data))


def _read_chunks(xorb):
    """A chunk's header has a version, the stored size, the compression and the original size."""
    stream = io.BytesIO(xorb)
    while (header := stream.read(8)) and not header.startswith(b"XETBLOB"):
        data, compression = stream.read(int.from_bytes(header[1:4], "little")), header[4]
        if compression:
            data = pa.decompress(data, int.from_bytes(header[5:], "little"), "lz4", asbytes=True)
        if compression == 2:  # The bytes were grouped by their offset modulo 4.
            groups, data = io.BytesIO(data), bytearray(len(data))
            for offset in range(4):
                data[offset::4] = groups.read(len(range(offset, len(data), 4)))
        yield bytes(data)


class HubStorage(HttpServer):
    def __init__(self):
        super().__init__()
        #: By SHA-256.
        self.blobs = {}
        self.sha256_by_xet_hash = {}
        self._parts, self._xorbs = {}, {}
        #: Called with each request. If it returns a Reply, that replaces the normal one.
        self.intercept_request = lambda request: None

    @property
    def uploaded_bytes(self):
        return sum(len(request.body) for request in self.requests if request.method == "PUT" or "xorb" in request.path)

    def make_upload_action(self, oid, size):
        if size <= PART_BYTES:
            return {"href": f"{self.url}/lfs/{oid}?Signature={SIGNATURE}"}
        numbers = range(1, -(-size // PART_BYTES) + 1)
        urls = {f"{number:05}": f"{self.url}/lfs/{oid}/{number}?Signature={SIGNATURE}" for number in numbers}
        return {"href": f"{self.url}/lfs/{oid}?Signature={SIGNATURE}", "header": {"chunk_size": PART_BYTES, **urls}}

    def handle_request(self, request):
        if reply := self.intercept_request(request):
            return reply
        if request.path.startswith("/lfs/"):
            return self._receive_lfs(request, *request.path.split("/")[2:])
        if request.headers.get("authorization") != f"Bearer {XET_TOKEN}":
            return Reply(401)
        if request.path.startswith("/v1/xorbs/"):
            self._xorbs[request.path.rpartition("/")[2]] = list(_read_chunks(request.body))
            return make_json_reply({"was_inserted": True})
        if request.path in ("/shards", "/v1/shards"):
            self._receive_shard(io.BytesIO(request.body[48:]))
            return make_json_reply({"result": 1})
        return Reply(404)

    def _add_blob(self, oid, data):
        assert hashlib.sha256(data).hexdigest() == oid
        self.blobs[oid] = data

    def _receive_lfs(self, request, oid, part_number=None):
        assert request.query["Signature"] == SIGNATURE and "authorization" not in request.headers
        if part_number:
            self._parts[etag := f"{oid}-{part_number}"] = request.body
            return Reply(headers={"ETag": etag})
        if request.method == "PUT":
            self._add_blob(oid, request.body)
        else:
            self._add_blob(oid, b"".join(self._parts.pop(part["etag"]) for part in json.loads(request.body)["parts"]))
        return Reply()

    def _receive_shard(self, stream):
        """A shard lists each file as ranges of the chunks of xorbs, in records of 48 bytes."""
        while not (header := stream.read(48)).startswith(_SHARD_BOOKEND):
            file_hash, flags, range_count = struct.unpack("<32sII8x", header)
            ranges = struct.iter_unpack("<32s8xII", stream.read(48 * range_count))
            data = b"".join(b"".join(self._xorbs[_format_hash(xorb)][start:end]) for xorb, start, end in ranges)
            stream.read(48 * range_count * bool(flags & _HAS_VERIFICATION))
            oid = _format_hash(stream.read(48)[:32]) if flags & _HAS_SHA256 else hashlib.sha256(data).hexdigest()
            self._add_blob(oid, data)
            self.sha256_by_xet_hash[_format_hash(file_hash)] = oid
