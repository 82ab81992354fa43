"""Runs Great Expectations in a subprocess that reads pickled (expectations, table) pairs and writes their results.

Its import takes seconds of pure Python, which here overlap with the reading of shards. It also
keeps global state, so it cannot serve several threads.
"""

import gc
import importlib.util
import os
import pickle
import signal
import sys
from collections import defaultdict
from types import ModuleType
from typing import Any


def _format_example(value: Any) -> str:
    text = str(value)
    return text if len(text) <= 80 else text[:79] + "\u2026"


def _describe_observed(result: dict[str, Any]) -> str | None:
    """An expectation on distinct values has counts in place of an observed value."""
    if result.get("observed_value") is not None:
        return _format_example(result["observed_value"])
    if "element_count" in result:
        return None
    counts = [f"{count:,} {kind}" for kind in ("missing", "unexpected") if (count := result.get(f"{kind}_count"))]
    return f"distinct values: {', '.join(counts)}" if counts else None


def _summarize_result(validation: Any) -> dict[str, Any]:
    result, exceptions = validation.result, validation.exception_info or {}
    errors = [info.get("exception_message") for info in (exceptions, *exceptions.values()) if hasattr(info, "get")]
    has_counts = result.get("unexpected_count") is not None and result.get("element_count") is not None
    unexpected_values = result.get("partial_unexpected_list") or result.get("partial_missing_list") or []
    return {
        "success": bool(validation.success),
        "checked": int(result["element_count"] - (result.get("missing_count") or 0)) if has_counts else None,
        "unexpected": int(result["unexpected_count"]) if has_counts else None,
        "examples": [_format_example(value) for value in unexpected_values[:3] if value is not None],
        "observed": _describe_observed(result),
        "error": next(filter(None, errors), None),
    }


def _convert_to_pandas(table: Any, is_multicolumn: bool) -> Any:
    """By default, one null turns an int column into floats, which lose digits, and a bool column into objects."""
    import pandas as pd
    import pyarrow as pa

    nullable_types = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    frame = table.to_pandas(use_threads=False)
    for name, column in zip(table.column_names, table.columns, strict=True):
        # Statistics of no values are NaN for floats, and raise for the nullable types.
        if column.type in nullable_types and 0 < column.null_count < len(column):
            values = column.to_pandas(use_threads=False, types_mapper=nullable_types.get)
            # Comparing two columns gives NA where one is null, and Great Expectations raises on NA.
            frame[name] = values.to_numpy(object, na_value=float("nan")) if is_multicolumn else values
    return frame


def _import_lazily(package: str, name: str) -> None:
    """A quarter of Great Expectations' import is statistics that one expectation needs."""
    spec = importlib.util.find_spec(f"{package}.{name}")
    assert spec and spec.loader
    spec.loader = importlib.util.LazyLoader(spec.loader)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    setattr(sys.modules[package], name, module)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    response_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.environ.update(GX_ANALYTICS_ENABLED="false", OPENBLAS_NUM_THREADS="1")
    # It imports every installed backend, and none of these is used.
    unused_modules = ["sqlalchemy", "psycopg2", "azure", "google", "boto3", "botocore", "pyspark"]
    sys.modules.update(dict.fromkeys(unused_modules))  # type: ignore[arg-type]
    sys.modules["altair"] = ModuleType("altair")  # Renders the charts of Data Docs, which are not built.
    gc.disable()
    _import_lazily("scipy", "stats")
    import great_expectations as gx
    from great_expectations.data_context.types.base import DataContextConfig, InMemoryStoreBackendDefaults
    from great_expectations.expectations.registry import get_expectation_impl

    stores = InMemoryStoreBackendDefaults(init_temp_docs_sites=False)
    config = DataContextConfig(store_backend_defaults=stores, analytics_enabled=False)
    context = gx.get_context(project_config=config, mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("shards").add_dataframe_asset("shard")
    batch_definition = asset.add_batch_definition_whole_dataframe("all")
    gc.freeze()
    gc.enable()

    def validate_table(expectations: list[dict[str, Any]], table: Any) -> list[dict[str, Any]]:
        suites: dict[bool, Any] = defaultdict(lambda: gx.ExpectationSuite("shard"))
        for index, arguments in enumerate(expectations):
            expectation = get_expectation_impl(arguments.pop("type"))(**{**arguments, "meta": {"index": index}})
            suites["column" not in arguments].expectations.append(expectation)
        summaries = {}
        for is_multicolumn, suite in suites.items():
            batch = batch_definition.get_batch({"dataframe": _convert_to_pandas(table, is_multicolumn)})
            for result in batch.validate(suite, result_format="BASIC").results:
                summaries[result.expectation_config.meta["index"]] = _summarize_result(result)
        return [summaries[index] for index in range(len(expectations))]

    while True:
        try:
            request = pickle.load(sys.stdin.buffer)
        except EOFError, pickle.UnpicklingError:
            os._exit(0)
        response: object
        try:
            response = validate_table(*request)
        except Exception as error:
            response = " ".join(str(error).split()) or repr(error)
        pickle.dump(response, response_pipe)
        response_pipe.flush()


if __name__ == "__main__":
    main()
