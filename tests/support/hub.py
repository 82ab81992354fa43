"""The Hugging Face Hub's protocol on loopback: commits, paged listings, gating, and signed redirects to a CDN."""

import hashlib
import json
import re
from collections import defaultdict
from contextlib import contextmanager
from itertools import count
from urllib.parse import unquote, urlsplit

from tests.support.http_server import HttpServer, Reply, make_file_reply, serve_http

PAGE_SIZE = 2


class Cdn(HttpServer):
    def __init__(self):
        super().__init__()
        #: If set, a signature expires after this many requests.
        self.max_signature_uses = None
        self._use_counters = defaultdict(count)

    def handle_request(self, request):
        use_count = next(self._use_counters[request.query.get("Signature")])
        if self.max_signature_uses is not None and use_count >= self.max_signature_uses:
            return Reply(403)
        return super().handle_request(request)


class Hub(HttpServer):
    def __init__(self, cdn):
        super().__init__()
        self.cdn = cdn
        self.refs, self.commits = {}, {}
        #: If set, downloads require it, as for a gated data set. Listings require it only if `is_private`.
        self.token = None
        self.is_private = False

    @property
    def resolve_requests(self):
        return [request for request in self.requests if "/resolve/" in request.path]

    def add_commit(self, repo, files, branch="main"):
        sha = hashlib.sha1(f"{len(self.commits)}".encode()).hexdigest()
        self.commits[sha], self.refs[repo, branch], self.refs[repo, sha] = files, sha, sha
        return sha

    def handle_request(self, request):
        pattern = r"(?:/api)?(?:/datasets)?/([^/]+/[^/]+)/(revision|tree|resolve)/([^/]+)/?(.*)"
        repo, endpoint, revision, path = map(unquote, re.fullmatch(pattern, urlsplit(request.target).path).groups())
        authorization = request.headers.get("authorization")
        if self.token and (self.is_private or endpoint == "resolve") and authorization != f"Bearer {self.token}":
            return Reply(403 if authorization else 401, headers={"X-Error-Code": "GatedRepo"})
        if not (sha := self.refs.get((repo, revision))):
            return Reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if endpoint == "revision":
            return Reply(body=json.dumps({"id": repo, "sha": sha}).encode())
        handler = self._list_tree if endpoint == "tree" else self._resolve_file
        reply = handler(request, self.commits[sha], path)
        reply = reply or Reply(404, headers={"X-Error-Code": "EntryNotFound"})
        reply.headers["X-Repo-Commit"] = sha
        return reply

    def _list_tree(self, request, files, directory):
        prefix = f"{directory}/".lstrip("/")
        names = sorted({prefix + path[len(prefix) :].partition("/")[0] for path in files if path.startswith(prefix)})
        cursor = int(request.query.get("cursor", 0))
        page = [_make_tree_item(name, files.get(name)) for name in names[cursor : cursor + PAGE_SIZE]]
        link = f'<{self.url}{urlsplit(request.target).path}?cursor={cursor + PAGE_SIZE}>; rel="next"'
        headers = {"Link": link} if names[cursor + PAGE_SIZE :] else {}
        return names and Reply(body=json.dumps(page).encode(), headers=headers)

    def _resolve_file(self, request, files, path):
        if path not in files:
            return None
        if not (lfs := _make_tree_item(path, files[path]).get("lfs")):
            return make_file_reply(request, files[path])
        self.cdn.files.setdefault(f"/{lfs['oid']}", files[path])
        location = f"{self.cdn.url}/{lfs['oid']}?Signature=cdn-signature-{len(self.requests)}"
        return Reply(302, headers={"Location": location, "X-Linked-ETag": f'"{lfs["oid"]}"'})

    def make_environment(self, directory):
        """Return the variables for a subprocess: huggingface_hub reads them at import."""
        return {"HF_ENDPOINT": self.url, "HF_HOME": str(directory / "hf"), "HF_HUB_CACHE": str(directory / "hf/hub")}


def _make_tree_item(path, data):
    if data is None:
        return {"type": "directory", "path": path, "oid": "0" * 40, "size": 0}
    oid = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
    item = {"type": "file", "path": path, "oid": oid, "size": len(data)}
    if path.endswith((".zst", ".gz", ".parquet")):
        item["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 134}
    return item


@contextmanager
def run_hub():
    with serve_http(Cdn()) as cdn, serve_http(Hub(cdn)) as hub:
        yield hub
