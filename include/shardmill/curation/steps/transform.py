"""`transform`: the user's function edits or drops texts."""

import pyarrow as pa

from shardmill.config.steps.transform import TransformSettings
from shardmill.curation.processor import ProcessorOutput
from shardmill.curation.step import Step
from shardmill.curation.step_files import StepEnvironment, StepInputs
from shardmill.curation.user_code.code_files import CodeFiles
from shardmill.curation.user_code.function import UserFunction


class Transform(Step[TransformSettings]):
    unhashed_keys = frozenset({"files", "python", "workers", "timeout"})

    @classmethod
    def resolve_inputs(cls, name: str, settings: TransformSettings, environment: StepEnvironment) -> StepInputs:
        return StepInputs(digest=CodeFiles(settings, environment.directory).compute_fingerprint())

    @property
    def is_slow(self) -> bool:
        return True

    def load_resources(self) -> None:
        self._function = UserFunction(self.name, self.settings, self.environment.directory, self.inputs.digest)

    def process_batch(self, batch: pa.Table) -> ProcessorOutput:
        values = self._function.map_texts(batch["text"])
        return ProcessorOutput(
            drop_reasons=pa.array(["dropped" if value is None else None for value in values], pa.string()),
            edited_text=pa.array([None if value is True else value for value in values], pa.string()),
        )
