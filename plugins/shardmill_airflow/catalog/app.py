"""The catalog's web application, and its error pages."""

from airflow.api_fastapi.core_api.security import requires_access_dag
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException

from shardmill.common.errors import DataError, NotFoundError, ShardmillError, UsageError
from shardmill_airflow.catalog.pages import comparison, listing, release, runs, samples, viewer
from shardmill_airflow.catalog.rendering import render_page

_STATUS_CODES = {NotFoundError: 404, DataError: 422, UsageError: 422}
_DEFAULT_MESSAGES = {
    "Not Found": "The catalog has no such page.",
    "Forbidden": "You may not read the DAG of this corpus. Ask an administrator of Airflow for that permission.",
}

# The access check is on the application, so that it covers every route. It reads the path parameter `dag_id`.
app = FastAPI(dependencies=[Depends(requires_access_dag(method="GET"))], openapi_url=None)
for module in (listing, comparison, runs, release, samples, viewer):
    app.include_router(module.router)


def _render_error(request: Request, status_code: int, message: str) -> HTMLResponse:
    corpus = getattr(request.state, "corpus", None)
    return render_page("message", status_code, message=message, corpus=corpus)


@app.exception_handler(HTTPException)
def handle_http_error(request: Request, error: HTTPException) -> HTMLResponse:
    message = "Log in to Airflow, then open this page again." if error.status_code == 401 else error.detail
    return _render_error(request, error.status_code, _DEFAULT_MESSAGES.get(message, message))


@app.exception_handler(RequestValidationError)
def handle_invalid_url(request: Request, error: RequestValidationError) -> HTMLResponse:
    details = error.errors()[0]
    source, name, *_ = details["loc"]
    if source == "path":
        return _render_error(request, 404, f"The {name.replace('_', ' ')} {details['input']!r} does not exist.")
    return _render_error(request, 400, f"The URL's parameter `{name}` is invalid. {details['msg']}.")


@app.exception_handler(ShardmillError)
def handle_shardmill_error(request: Request, error: ShardmillError) -> HTMLResponse:
    status_code = next((code for error_type, code in _STATUS_CODES.items() if isinstance(error, error_type)), 502)
    return _render_error(request, status_code, str(error))


@app.exception_handler(Exception)
def handle_unexpected_error(request: Request, error: Exception) -> HTMLResponse:
    """The error's text may hold a secret, so only its type is shown. Starlette raises it again for the log."""
    message = f"This page failed with {type(error).__name__}. The API server's log has the details."
    return _render_error(request, 500, message)
