"""Faults to inject into a tests.support.web server. Each is a function that modifies a Reply."""


def drop_connection(byte_count):
    return lambda reply: vars(reply).update(max_body_bytes=byte_count)


def stall_response(byte_count):
    return lambda reply: vars(reply).update(max_body_bytes=byte_count, is_stalled=True)


def truncate_body(byte_count):
    """Omits Content-Length, so that the client cannot detect the truncation from the framing."""
    return lambda reply: vars(reply).update(max_body_bytes=byte_count, framing="close")


def drop_chunked_connection(byte_count):
    return lambda reply: vars(reply).update(max_body_bytes=byte_count, framing="chunked")


def set_status(code, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda reply: vars(reply).update(status=code, body=b"<html>error</html>", headers=dict(headers))


def set_header(name, value):
    return lambda reply: reply.headers.update({name: value})


def keep_reply(reply):
    """Skips one request in a `script`."""


def use_chunked_encoding(reply):
    reply.framing = "chunked"


def remove_etag(reply):
    reply.headers.pop("ETag", None)


def flip_bit(reply):
    if len(reply.body) > 1:
        reply.body = bytes([reply.body[0] ^ 1]) + reply.body[1:]


#: By name: the faults that modify only 206 replies.
RANGE_FAULTS = {}


def _register_range_fault(fault, name=None):
    name = name or fault.__name__
    RANGE_FAULTS[name] = lambda reply: fault(reply) if reply.status == 206 else None
    return RANGE_FAULTS[name]


@_register_range_fault
def ignore_range(reply):
    reply.status, reply.body = 200, reply.file_content
    del reply.headers["Content-Range"]


@_register_range_fault
def ignore_range_and_omit_length(reply):
    ignore_range(reply)
    use_chunked_encoding(reply)


@_register_range_fault
def send_full_file_as_range(reply):
    reply.set_range(0, len(reply.file_content))


@_register_range_fault
def send_full_file_with_requested_content_range(reply):
    reply.body = reply.file_content


@_register_range_fault
def start_range_earlier(reply):
    reply.set_range(max(reply.start - 1000, 0), reply.start + len(reply.body))


@_register_range_fault
def start_range_later(reply):
    reply.set_range(min(reply.start + 1000, len(reply.file_content) - 1), len(reply.file_content))


@_register_range_fault
def end_range_before_requested_start(reply):
    reply.set_range(0, 10)


@_register_range_fault
def shorten_range(reply):
    reply.set_range(reply.start, reply.start + min(len(reply.body), len(reply.file_content) // 7 + 1))


@_register_range_fault
def extend_range(reply):
    reply.set_range(reply.start, len(reply.file_content))


@_register_range_fault
def remove_content_range(reply):
    del reply.headers["Content-Range"]


@_register_range_fault
def send_range_as_full_file(reply):
    remove_content_range(reply)
    reply.status = 200


@_register_range_fault
def send_range_as_full_file_and_omit_length(reply):
    send_range_as_full_file(reply)
    use_chunked_encoding(reply)


@_register_range_fault
def send_status_200_with_content_range(reply):
    reply.status = 200


def _set_total_size(reply, total_size):
    reply.headers["Content-Range"] = f"{reply.headers['Content-Range'].partition('/')[0]}/{total_size}"


@_register_range_fault
def omit_total_size(reply):
    _set_total_size(reply, "*")


@_register_range_fault
def report_range_size_as_total_size(reply):
    _set_total_size(reply, len(reply.body))


@_register_range_fault
def decrease_total_size(reply):
    _set_total_size(reply, len(reply.file_content) - 1)


@_register_range_fault
def send_multipart_body(reply):
    content_range = reply.headers.pop("Content-Range").encode()
    reply.headers["Content-Type"] = "multipart/byteranges; boundary=part"
    reply.body = b"--part\r\nContent-Range: %s\r\n\r\n%s\r\n--part--\r\n" % (content_range, reply.body)


@_register_range_fault
def replace_etag_with_last_modified(reply):
    remove_etag(reply)
    reply.headers["Last-Modified"] = "Mon, 01 Jan 2024 00:00:00 GMT"


for _code in (400, 416, 501):
    _register_range_fault(set_status(_code), f"set_status_{_code}")
