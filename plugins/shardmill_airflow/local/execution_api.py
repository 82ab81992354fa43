"""The Execution API that `shardmill run`'s tasks call in their own process. It relies on Airflow's internals."""

from contextlib import suppress
from functools import cache


@cache
def serve_only_latest_api_version() -> None:
    """Call before the first task. If Airflow's internals differ, its own application stays in place.

    On its first request, that application generates the routes and models of every past API version, which takes
    longer than the rest of Airflow's startup. The in-process client requests only the version that the routes are
    written in, so they are served as they are.
    """
    with suppress(ImportError, AttributeError):
        from airflow.api_fastapi.common.telemetry import NATIVE_TELEMETRY_DISABLED
        from airflow.api_fastapi.execution_api.routes import execution_api_router
        from airflow.api_fastapi.execution_api.versions import bundle
        from airflow.sdk.api.client import API_VERSION
        from airflow.sdk.execution_time.supervisor import in_process_api_server
        from fastapi import Depends, FastAPI

        if bundle.head_version.changes or bundle.versions[0].value != API_VERSION:
            return
        server, version_variable = in_process_api_server(), bundle.api_version_var

        async def set_api_version() -> None:
            version_variable.set(API_VERSION)

        versioned_app = server.app
        app = FastAPI(
            dependencies=[Depends(set_api_version)],
            lifespan=versioned_app.router.lifespan_context,
            exception_handlers=versioned_app.exception_handlers,
            openapi_url=None,
            telemetry=NATIVE_TELEMETRY_DISABLED,
        )
        app.state, app.dependency_overrides = versioned_app.state, versioned_app.dependency_overrides
        app.include_router(execution_api_router)
        server.app = app
