"""DAGs that are wired by hand, in the order of dags/corpora.py at commit 1ea1225."""

import os

from airflow.sdk import DAG, TriggerRule

from shardmill_airflow.operators import (
    DownloadOperator,
    MeasureOperator,
    PlanOperator,
    PublishOperator,
    SelectOperator,
    ShortlistOperator,
    SubsetOperator,
    TokenizeOperator,
    ValidateOperator,
)

corpus = os.environ.get("CORPUS", "corpus.yaml")
for dag_id, measurements in {"all_operators": ["scores", "pool", "tokens"], "no_measure_or_tokenize": []}.items():
    with DAG(dag_id):
        shards = PlanOperator(task_id="plan", corpus=corpus)
        raw = DownloadOperator.partial(task_id="download", corpus=corpus).expand(batch=shards.output)
        rule = TriggerRule.ALL_DONE
        validate = ValidateOperator.partial(task_id="validate", trigger_rule=rule, corpus=corpus)
        last = raw >> validate.expand(batch=shards.output)
        for name in measurements:
            rows = ShortlistOperator(task_id=f"shortlist_{name}", measurement=name, trigger_rule=rule, corpus=corpus)
            last >> rows
            last = MeasureOperator.partial(task_id=f"measure_{name}", corpus=corpus).expand(batch=rows.output)
            rule = TriggerRule.NONE_FAILED
        minis = last >> SelectOperator(task_id="select", trigger_rule=rule, corpus=corpus)
        last = SubsetOperator.partial(task_id="subset", corpus=corpus).expand(batch=minis.output)
        if measurements:
            last = TokenizeOperator.partial(task_id="tokenize", corpus=corpus).expand(batch=last.output)
        rule = TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS
        [shards, last] >> PublishOperator(task_id="publish", corpus=corpus, trigger_rule=rule)
