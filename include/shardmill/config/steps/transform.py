"""The settings of `transform`."""

from shardmill.config.steps.base import StepSettings
from shardmill.config.user_code import UserCodeSettings


class TransformSettings(UserCodeSettings, StepSettings):
    role = "transform"
