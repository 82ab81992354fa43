"""Shows broken corpus files as an import error.

Airflow stops every DAG of a file that has an import error, so this is not done in corpora.py.
"""

from shardmill.common.errors import UsageError
from shardmill_airflow.corpora import find_corpora

if errors := find_corpora().errors:
    raise UsageError("\n".join(["These corpus files have no DAG until they are fixed:", *errors]))
