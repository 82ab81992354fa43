"""Directory markers, and blobs that are archived, leased, immutable or being copied."""

import pytest

from shardmill.common.errors import AccessError, ServiceError
from shardmill.storage import open_store
from tests.support.http_server import Reply


def make_error_reply(status, code, headers=None):
    body = f"<Error><Code>{code}</Code><Message>failed</Message></Error>".encode()
    return Reply(status, body, {"x-ms-error-code": code, "Content-Type": "application/xml", **(headers or {})})


@pytest.mark.parametrize(
    ("metadata", "content", "is_file"),
    [
        ({"hdi_isfolder": "true"}, b"", False),
        ({"Hdi_isfolder": "True"}, b"", False),
        ({"is_directory": "true"}, b"", False),
        ({"hdi_isfolder": "false"}, b"data", True),
        ({"is_directory": "False"}, b"", True),
        ({"hdi_isfolder": "true"}, b"data", True),
    ],
)
def test_only_an_empty_blob_marked_true_is_a_directory(container, metadata, content, is_file):
    container.upload_blob("blob", content, metadata=metadata)
    store = open_store(f"az://{container.container_name}")
    assert [bool(store.stat_file("blob")), bool(store.list_children()), bool(list(store.list_files()))] == [is_file] * 3


def test_archived_blob_is_reported_with_the_command_to_rehydrate_it(container):
    container.upload_blob("blob", b"data").set_standard_blob_tier("Archive")
    store = open_store(f"az://{container.container_name}")
    with pytest.raises(AccessError, match=r"blob: .*archive tier.*set-tier"), store.open_file("blob") as stream:
        stream.read()
    with pytest.raises(AccessError, match=r"blob, copied to .*archive tier"):
        store.copy_file("blob", "copy")


def test_leased_blob_is_reported_as_leased(container):
    store = open_store(f"az://{container.container_name}")
    store.write_bytes("source", b"new")
    container.upload_blob("blob", b"old").acquire_lease()
    for write in (
        lambda: store.write_bytes("blob", b"new"),
        lambda: store.copy_file("source", "blob"),
        lambda: store.update_file("blob", lambda: b"new"),
        lambda: store.delete_file("blob"),
    ):
        with pytest.raises(AccessError, match=r"blob: another client holds a lease.*lease break"):
            write()


def script_copies(server, start_replies, states):
    """`states` has the copy status and the copy source's name of each successive request for properties."""

    def handle_request(request):
        if request.method == "PUT":
            return start_replies.pop(0)
        status, source = states.pop(0)
        source_url = f"{server.url}/testaccount/data/{source}"
        return Reply(200, headers={"x-ms-copy-status": status, "x-ms-copy-source": source_url, "ETag": '"1"'})

    server.handle_request = handle_request


@pytest.mark.parametrize(
    ("reply", "error_type", "message"),
    [
        (make_error_reply(409, "BlobImmutableDueToPolicy"), AccessError, "immutable"),
        (make_error_reply(409, "BlobBeingRehydrated"), AccessError, "being rehydrated"),
        (make_error_reply(409, "ContainerBeingDeleted"), ServiceError, "ContainerBeingDeleted"),
        (
            make_error_reply(409, "CannotVerifyCopySource", {"x-ms-copy-source-error-code": "BlobArchived"}),
            AccessError,
            "archive tier",
        ),
    ],
)
def test_rejected_copy_fails_although_an_earlier_copy_succeeded(mock_azure, reply, error_type, message):
    script_copies(mock_azure, [reply], [("success", "source")])
    with pytest.raises(error_type, match=message):
        open_store("az://data").copy_file("source", "target")


@pytest.mark.parametrize(
    ("final_state", "start_count"), [(("success", "source"), 1), (("success", "other"), 2), (("aborted", "source"), 2)]
)
def test_pending_copy_is_accepted_only_if_it_succeeds_from_the_same_source(
    mock_azure, delays, final_state, start_count
):
    starts = [make_error_reply(409, "PendingCopyOperation"), Reply(202, headers={"x-ms-copy-status": "success"})]
    script_copies(mock_azure, starts, [("pending", final_state[1]), final_state, ("success", "source")])
    open_store("az://data").copy_file("source", "target")
    assert [request.method for request in mock_azure.requests].count("PUT") == start_count
