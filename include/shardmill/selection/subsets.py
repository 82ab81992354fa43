"""The subset methods. Each orders a group's candidates, and takes them until the group's quota is met.

The table `candidates` has id, size, grp, rank and draw. Only `stratified` has more than one group.
"""

import random
from collections.abc import Generator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa

from shardmill.common.errors import DataError, ShortageError, format_names
from shardmill.config.subset import SubsetSettings
from shardmill.curation.token_counter import TOKEN_COUNTER
from shardmill.selection.database import Database
from shardmill.selection.rounding import PartialDocument, round_randomly

#: More than most tokenizers reach on most text, so that the first shortlist is usually long enough.
BYTES_PER_TOKEN = 5
#: A group's fraction of all tokens is estimated from at least this many of its documents.
MIN_MEASURED_DOCUMENTS = 400


class MeasureRequest(NamedTuple):
    """Asks the generator's caller for the table `measured`, with `id` and a column value_NAME for each processor."""

    #: One of `Corpus.measurements`.
    measurement: str
    processor_names: list[str]
    #: Selects the ids, in ascending order.
    query: str


type Measuring[T] = Generator[MeasureRequest, None, T]
type Quotas = dict[str, float]


class Order(NamedTuple):
    exact: str
    #: A coarse key that agrees with `exact`. Only the bucket in which a quota is met needs sorting.
    bucket: str


_MEASURED_SHORTLIST, _TOKEN_COUNT = "shortlist JOIN measured USING (id)", f"value_{TOKEN_COUNTER}::BIGINT"
_RANDOM = Order("draw, id", "draw >> 54")
_ORDERS = {"head": Order("id", "id >> 16"), "top": Order("rank DESC NULLS LAST, id", "0")}


def choose_subset(subset: SubsetSettings, pool_scorers: list[str], db: Database) -> Measuring[str]:
    """Return a query for the ids of the chosen candidates."""
    source, order = "candidates", _ORDERS.get(subset.method, _RANDOM)
    if subset.pool:
        source = "pool"
        yield from _create_pool(subset, pool_scorers, db)
    weight = {"documents": "1", "bytes": "size", "tokens": _TOKEN_COUNT}[subset.unit]
    if subset.tokens and not subset.is_percentage:
        totals = yield from _count_tokens(subset, db, source, order)
        source = _MEASURED_SHORTLIST
    else:
        if subset.is_percentage:
            if not db.fetch_value("SELECT count(*) FROM candidates"):
                raise DataError("subset: no document of train is left after `where` and `dedup`. Relax them.")
            join = " JOIN measured USING (id)" if subset.tokens else ""
            if subset.tokens:
                yield MeasureRequest("tokens", [TOKEN_COUNTER], "SELECT id FROM candidates ORDER BY id")
            subset = subset.resolve_percentage(db.fetch_value(f"SELECT sum({weight}) FROM candidates{join}"))
            source += join
        totals = dict(db.run_query(f"SELECT grp, sum({weight}) FROM {source} GROUP BY grp"))
    quotas = _compute_quotas(subset, totals)
    if subset.size > (total := sum(totals.values())):
        subject = "the pool" if subset.pool else "the corpus, after `where` and `dedup`,"
        raise _make_shortage_error(subset, subject, subset.size, total)
    for group, quota in quotas.items():
        if quota > totals[group] * (1 + 1e-9):
            raise _make_shortage_error(subset, f"the group {group!r}", quota, totals[group])
    if subset.method == "stratified":
        return _take_stratified(db, source, weight, quotas, subset)
    _take_rows(db, "reached", source, order, weight, quotas)
    return "SELECT id FROM reached"


def _take_stratified(db: Database, source: str, weight: str, quotas: Quotas, subset: SubsetSettings) -> str:
    """Return a query for a sample in which every document of a group has the same probability: quota / group weight.

    A group's documents lie on a circle in random order, each as long as its weight, and the quota is an arc from
    a uniformly random point. Documents inside the arc are taken. The two at its ends are taken with the probability
    of their covered fraction. Starting at a document's edge instead would favour short documents in small groups.
    """
    generator = random.Random(subset.seed)
    # The smallest Exp(1) / weight picks the first document in proportion to its weight. `draw` orders by its high bits.
    starts = db.run_query(f"""
        SELECT grp, min((-ln(((draw & {2**40 - 1}) + 0.5) / {2**40}) / {weight}, id, {weight})), sum({weight})
        FROM {source} GROUP BY grp ORDER BY grp
    """)
    arc_ends, offsets = {}, {}
    for group, (_, first_id, first_weight), group_weight in starts:
        if quotas[group]:
            offset = generator.random() * first_weight
            arc_ends[group] = quotas[group] + offset
            # An arc that passes the last document continues into the first one.
            offsets[first_id] = offset - max(arc_ends[group] - group_weight, 0)
    db.create_table("firsts", [pa.table({"id": list(offsets)})])
    rotated = f"(SELECT * REPLACE (if(id IN (FROM firsts), 0::UBIGINT, draw) AS draw) FROM {source})"
    _take_rows(db, "reached", rotated, _RANDOM, weight, arc_ends)
    is_inside = "weight <= unfilled AND id NOT IN (FROM firsts)"
    inside_weight = db.fetch_value(f"SELECT coalesce(sum(weight), 0) FROM reached WHERE {is_inside}")
    query = f"SELECT grp, id, weight, least(unfilled, weight) FROM reached WHERE NOT ({is_inside}) ORDER BY grp, id"
    groups = (
        [PartialDocument(row_id, size, covered - offsets.get(row_id, 0)) for _, row_id, size, covered in rows]
        for _, rows in groupby(db.run_query(query), itemgetter(0))
    )
    rounded_up = round_randomly(groups, subset.size - inside_weight, generator)
    db.create_table("rounded_up", [pa.table({"id": pa.array(rounded_up, pa.int64())})])
    return f"SELECT id FROM reached WHERE {is_inside} UNION ALL FROM rounded_up"


def _take_rows(
    db: Database, table: str, source: str, order: Order, weight: str, quotas: Quotas, min_rows: int = 0
) -> None:
    """Create `table` of each group's first rows, up to the one that meets its quota, and at least `min_rows` of them.

    A row's `unfilled` is what remains of its group's quota before the row, or more for a row that fits entirely.
    """
    columns = {"grp": pa.array(list(quotas), pa.string()), "quota": pa.array(map(float, quotas.values()), pa.float64())}
    db.create_table("quotas", [pa.table(columns)])
    rows = f"(SELECT id, size, grp, rank, draw, {weight} AS weight, {order.bucket} AS bucket FROM {source})"
    joined, kept = f"{rows} JOIN buckets USING (grp, bucket)", "id, size, grp, rank, draw, weight"
    db.run_query(f"""
        CREATE OR REPLACE TABLE buckets AS
        SELECT grp, bucket, sum(weight) AS total, quota - (sum(total) OVER running - total) AS quota_left,
            {min_rows} - (sum(count(*)) OVER running - count(*)) AS rows_left
        FROM {rows} JOIN quotas USING (grp) WHERE quota > 0 GROUP BY grp, bucket, quota
        WINDOW running AS (PARTITION BY grp ORDER BY bucket ROWS UNBOUNDED PRECEDING)
        QUALIFY quota_left > 0 OR rows_left > 0;

        CREATE OR REPLACE TABLE {table} AS
        SELECT {kept}, quota_left AS unfilled FROM {joined} WHERE total <= quota_left;

        INSERT INTO {table}
        SELECT {kept}, quota_left - (sum(weight) OVER running - weight) AS unfilled
        FROM {joined} WHERE total > quota_left
        WINDOW running AS (PARTITION BY grp, bucket ORDER BY {order.exact} ROWS UNBOUNDED PRECEDING)
        QUALIFY unfilled > 0 OR row_number() OVER running <= rows_left
    """)


def _compute_quotas(subset: SubsetSettings, totals: dict[str, float]) -> Quotas:
    weights = subset.weights or totals
    if unknown := {group for group, weight in weights.items() if weight} - set(totals):
        cause = f"no document has {subset.by} = {format_names(unknown)}"
        raise DataError(f"subset.weights: {cause}. The groups are {format_names(totals)}.")
    total_weight = sum(weights[group] for group in sorted(weights))
    return {group: subset.size * weights.get(group, 0) / total_weight for group in totals}


def _make_shortage_error(subset: SubsetSettings, subject: str, requested: float, available: float) -> DataError:
    unit, alternative = subset.unit, "raise subset.pool" if subset.pool or subset.draws_row_groups else "add shards"
    cause = f"needs {requested:,.0f} {unit}, and {subject} has only {available:,.0f}"
    error = ShortageError(f"subset: {cause}. Lower subset.{unit}, or {alternative}.")
    error.available = round(available)
    return error


def _create_pool(subset: SubsetSettings, pool_scorers: list[str], db: Database) -> Measuring[None]:
    available, rank_column = db.fetch_value("SELECT count(*) FROM candidates"), subset.by
    if subset.draws_row_groups:  # The pool was drawn before it was read.
        db.run_query("CREATE TABLE pool AS FROM candidates")
    elif (size := subset.resolve_pool(available)) > available:
        raise DataError(
            f"subset.pool: needs {size:,} documents, and the corpus, after `where` and `dedup`, has only "
            f"{available:,}. Lower it, or omit it to rank all documents."
        )
    else:
        _take_rows(db, "pool", "candidates", _RANDOM, "1", {"": size})
    if pool_scorers and available:
        yield MeasureRequest("pool", pool_scorers, "SELECT id FROM pool ORDER BY id")
    if rank_column in pool_scorers and available:
        ranked = f"SELECT pool.* REPLACE (value_{rank_column} AS rank) FROM pool JOIN measured USING (id)"
        db.run_query(f"CREATE OR REPLACE TABLE pool AS {ranked}")


def _count_tokens(subset: SubsetSettings, db: Database, source: str, order: Order) -> Measuring[dict[str, float]]:
    """Count the tokens of a `shortlist` of each group's first documents, extended until it holds the quota.

    Return each group's tokens: exact if the shortlist has the whole group, else extrapolated by bytes.
    """
    sizes = dict(db.run_query(f"SELECT grp, sum(size) FROM {source} GROUP BY grp"))
    byte_quotas = {group: quota * BYTES_PER_TOKEN for group, quota in _compute_quotas(subset, sizes).items()}
    min_rows = MIN_MEASURED_DOCUMENTS if subset.method == "stratified" and not subset.weights else 0
    while sizes:
        _take_rows(db, "shortlist", source, order, "size", byte_quotas, min_rows)
        yield MeasureRequest("tokens", [TOKEN_COUNTER], "SELECT id FROM shortlist ORDER BY id")
        counted = db.run_query(f"SELECT grp, sum(size), sum({_TOKEN_COUNT}) FROM {_MEASURED_SHORTLIST} GROUP BY grp")
        totals = dict.fromkeys(sizes, 0.0) | {group: tokens * (sizes[group] / size) for group, size, tokens in counted}
        quotas = _compute_quotas(subset, totals)
        extended_quotas = {
            group: size * quotas[group] / tokens * 1.1
            for group, size, tokens in counted
            if tokens < quotas[group] and size < sizes[group]
        }
        if not extended_quotas:
            return totals
        byte_quotas |= extended_quotas
    return {}
