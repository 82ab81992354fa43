"""The Hub's protocol for writing one dataset repository: creation, uploads, commits and pull requests."""

import base64
import hashlib
import json
import re
import time
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from tests.support.http_server import HttpServer, Reply, make_file_reply, serve_http
from tests.support.hub import Hub
from tests.support.hub_storage import XET_TOKEN, HubStorage, make_json_reply

REPO, USER, TOKEN = "example/corpus", "alice", "hf_" + "w" * 34
PAGE_SIZE, DATE = 50, "2025-01-01T00:00:00.000Z"
_API = f"/api/datasets/{REPO}"


@dataclass
class Commit:
    sha: str
    title: str
    files: dict
    parent: Commit | None

    def list_history(self):
        return [self, *(self.parent.list_history() if self.parent else [])]


def _is_large(path, sample):
    return path.endswith((".parquet", ".bin", ".zst")) or b"\0" in sample[:512]


def _describe_file(path, data):
    item = {"type": "file", "path": path, "size": len(data)}
    item["oid"] = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
    if _is_large(path, data):
        item["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 134}
    return item


def _make_error(status, code="", message=""):
    return make_json_reply({"error": message or code}, status, **{"X-Error-Code": code})


class WritableHub(HttpServer):
    make_environment = Hub.make_environment

    def __init__(self, storage):
        super().__init__()
        self.storage, self.refs, self.pull_requests = storage, {}, []
        self.is_private = True
        #: `lfs`, which hf_xet uploads through Xet too; or `xet`, for a repository that identifies files by Xet hash.
        self.upload_mode = "lfs"
        #: Called with each request. If it returns a Reply, that replaces the normal one.
        self.intercept_request = lambda request: None
        self._routes = {
            "POST /api/repos/create": self._create_repository,
            "POST /api/validate-yaml": lambda request: make_json_reply({}),
            "GET /api/whoami-v2": lambda request: make_json_reply({"name": USER}),
            f"GET {_API}(?:/revision/([^/]+))?": self._get_info,
            f"PUT {_API}/settings": self._update_settings,
            f"GET {_API}/tree/([^/]+)/?(.*)": self._list_tree,
            f"POST {_API}/paths-info/([^/]+)": self._describe_paths,
            f"GET {_API}/commits/([^/]+)": self._list_commits,
            f"POST {_API}/preupload/([^/]+)": self._choose_upload_modes,
            f"GET {_API}/xet-write-token/[^/]+": self._issue_xet_token,
            f"POST /datasets/{REPO}.git/info/lfs/objects/batch": self._plan_lfs_uploads,
            f"POST /datasets/{REPO}.git/info/lfs/objects/verify": self._verify_lfs_upload,
            f"POST {_API}/commit/([^/]+)": self._create_commit,
            f"GET {_API}/discussions": self._list_pull_requests,
            f"POST {_API}/discussions": self._create_pull_request,
            rf"GET {_API}/discussions/(\d+)": lambda _, number: make_json_reply(self.pull_requests[int(number) - 1]),
            rf"POST {_API}/discussions/(\d+)/status": self._change_status,
            rf"POST {_API}/discussions/(\d+)/merge": self._merge_pull_request,
            f"(?:GET|HEAD) /datasets/{REPO}/resolve/([^/]+)/(.+)": self._resolve_file,
        }

    @property
    def main_files(self):
        return {path: data for path, data in self.refs["main"].files.items() if path != ".gitattributes"}

    def add_commit(self, files, title="Edit", branch="main"):
        """A value of None in `files` deletes that path."""
        parent = self.refs.get(branch)
        files = {path: data for path, data in ((parent.files if parent else {}) | files).items() if data is not None}
        commit = Commit(hashlib.sha1(str(len(self.refs)).encode()).hexdigest(), title, files, parent)
        self.refs[branch] = self.refs[commit.sha] = commit
        return commit

    def create_repository(self, is_private=True):
        self.is_private = is_private
        self.add_commit({".gitattributes": b"*.parquet filter=lfs\n"}, "initial commit")

    def add_pull_request(self, title, author=USER):
        number = len(self.pull_requests) + 1
        self.refs[f"refs/pr/{number}"] = self.refs["main"]
        details = {"num": number, "title": title, "author": {"name": author}, "status": "draft", "createdAt": DATE}
        details |= {"repo": {"name": REPO, "type": "dataset"}, "isPullRequest": True, "events": []}
        self.pull_requests.append(details | {"changes": {"base": "refs/heads/main"}, "filesWithConflicts": []})
        return number

    def handle_request(self, request):
        if reply := self.intercept_request(request):
            return reply
        is_read = (request.method in ("GET", "HEAD") and "token" not in request.path) or "paths-info" in request.path
        if request.headers.get("authorization") != f"Bearer {TOKEN}" and (self.is_private or not is_read):
            return _make_error(401, message="Invalid credentials in Authorization header")
        for pattern, handler in self._routes.items():
            if match := re.fullmatch(pattern, f"{request.method} {urlsplit(request.target).path}"):
                if REPO in request.path and not self.refs:
                    return _make_error(404, "RepoNotFound")
                return handler(request, *map(unquote, filter(None, match.groups())))
        return _make_error(404, "EntryNotFound")

    def _create_repository(self, request):
        body, status = json.loads(request.body), 409 if self.refs else 200
        assert (f"{body['organization']}/{body['name']}", body["type"]) == (REPO, "dataset")
        if not self.refs:
            self.create_repository(body.get("visibility") == "private")
        return make_json_reply({"url": f"{self.url}/datasets/{REPO}"}, status)

    def _get_info(self, request, revision="main"):
        return make_json_reply({"id": REPO, "sha": self.refs[revision].sha, "private": self.is_private})

    def _update_settings(self, request):
        self.is_private = json.loads(request.body)["visibility"] == "private"
        return make_json_reply({})

    def _list_entries(self, revision):
        files = self.refs[revision].files
        directories = {path[: slash.start()] for path in files for slash in re.finditer("/", path)}
        entries = {path: {"type": "directory", "path": path, "oid": "0" * 40, "size": 0} for path in directories}
        return dict(sorted((entries | {path: _describe_file(path, data) for path, data in files.items()}).items()))

    def _list_tree(self, request, revision, directory=""):
        is_recursive, cursor = request.query["recursive"].lower() == "true", int(request.query.get("cursor", 0))
        pattern = re.escape(f"{directory}/".lstrip("/")) + (".+" if is_recursive else "[^/]+")
        if not (
            entries := [item for path, item in self._list_entries(revision).items() if re.fullmatch(pattern, path)]
        ):
            return _make_error(404, "EntryNotFound")
        url = f"{self.url}{urlsplit(request.target).path}?recursive={is_recursive}&cursor={cursor + PAGE_SIZE}"
        headers = {"Link": f'<{url}>; rel="next"'} if entries[cursor + PAGE_SIZE :] else {}
        return make_json_reply(entries[cursor : cursor + PAGE_SIZE], **headers)

    def _describe_paths(self, request, revision):
        entries, paths = self._list_entries(revision), re.findall(r"paths=([^&]*)", request.body.decode())
        return make_json_reply([entries[path] for path in map(unquote, paths) if path in entries])

    def _list_commits(self, request, revision):
        details = {"authors": [], "date": DATE, "message": ""}
        history = self.refs[revision].list_history()
        return make_json_reply([{"id": commit.sha, "title": commit.title, **details} for commit in history])

    def _resolve_file(self, request, revision, path):
        commit = self.refs[revision]
        reply = (
            make_file_reply(request, commit.files[path]) if path in commit.files else _make_error(404, "EntryNotFound")
        )
        reply.headers["X-Repo-Commit"] = commit.sha
        return reply

    def _choose_upload_modes(self, request, revision):
        files, existing, results = json.loads(request.body)["files"], self.refs[revision].files, []
        assert len(files) <= 256
        for file in files:
            mode = self.upload_mode if _is_large(path := file["path"], base64.b64decode(file["sample"])) else "regular"
            item = _describe_file(path, existing[path]) if path in existing else {}
            results.append(
                {"path": path, "uploadMode": mode, "shouldIgnore": False, "oid": item.get("lfs", item).get("oid")}
            )
        return make_json_reply({"files": results})

    def _issue_xet_token(self, request):
        expiry = int(time.time()) + 3600
        headers = {"X-Xet-Cas-Url": self.storage.url, "X-Xet-Access-Token": XET_TOKEN, "X-Xet-Token-Expiration": expiry}
        return make_json_reply({"casUrl": self.storage.url, "accessToken": XET_TOKEN, "exp": expiry}, **headers)

    def _plan_lfs_uploads(self, request):
        objects, verify = (
            json.loads(request.body)["objects"],
            {"href": self.url + request.path.replace("batch", "verify")},
        )
        for item in objects:
            if item["oid"] not in self.storage.blobs:
                item["actions"] = {"upload": self.storage.make_upload_action(**item), "verify": verify}
        return make_json_reply({"transfer": "multipart", "objects": objects})

    def _verify_lfs_upload(self, request):
        return Reply(200 if json.loads(request.body)["oid"] in self.storage.blobs else 404)

    def _create_commit(self, request, branch):
        header, *operations = map(json.loads, request.body.splitlines())
        head, files = self.refs[branch], {}
        if header["value"].get("parentCommit", head.sha) != head.sha:
            return _make_error(412, message="A commit has happened since.")
        for kind, value in ((operation["key"], operation["value"]) for operation in operations):
            if kind == "lfsFile":
                oid = self.storage.sha256_by_xet_hash[value["oid"]] if value["algo"] == "xet" else value["oid"]
                files[value["path"]] = self.storage.blobs[oid]
            elif kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            else:
                assert kind == "deletedFile" and value["path"] in head.files
                files[value["path"]] = None
        sha = self.add_commit(files, header["value"]["summary"], branch).sha
        return make_json_reply({"commitOid": sha, "commitUrl": f"{self.url}/datasets/{REPO}/commit/{sha}"})

    def _list_pull_requests(self, request):
        return make_json_reply({"count": len(self.pull_requests), "start": 0, "discussions": self.pull_requests})

    def _create_pull_request(self, request):
        return make_json_reply({"num": self.add_pull_request(json.loads(request.body)["title"])})

    def _change_status(self, request, number):
        self.pull_requests[int(number) - 1]["status"] = status = json.loads(request.body)["status"]
        event = {"id": "1", "type": "status-change", "createdAt": DATE, "data": {"status": status}}
        return make_json_reply({"newStatus": event})

    def _merge_pull_request(self, request, number):
        details, branch = self.pull_requests[int(number) - 1], self.refs[f"refs/pr/{number}"]
        if details["status"] != "open" or self.refs["main"] not in branch.list_history():
            return _make_error(400, message="This pull request cannot be merged.")
        self.add_commit(dict.fromkeys(self.main_files) | branch.files, f"{details['title']} (#{number})")
        details["status"] = "merged"
        return make_json_reply({})


@contextmanager
def run_writable_hub():
    with serve_http(HubStorage()) as storage, serve_http(WritableHub(storage)) as hub:
        yield hub
