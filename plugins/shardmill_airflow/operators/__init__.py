"""The operators for users' own DAGs."""

from shardmill_airflow.operators.plan import PlanOperator
from shardmill_airflow.operators.publish import AnnounceOperator, PublishOperator
from shardmill_airflow.operators.stages import (
    DownloadOperator,
    MeasureOperator,
    SelectOperator,
    ShortlistOperator,
    StageOperator,
    SubsetOperator,
    TokenizeOperator,
    ValidateOperator,
)
from shardmill_airflow.operators.transfers import BlobTransferOperator, ZstdHeadOperator
