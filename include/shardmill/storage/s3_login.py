"""Authentication to S3 with exactly the configured credential.

botocore's default credential chain is never used: if a secret is missing, it asks the instance metadata service.
"""

import logging
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from shardmill.common.errors import AccessError, UsageError
from shardmill.storage.credentials import get_credential_variable
from shardmill.storage.ranges import MAX_POOLED_CONNECTIONS
from shardmill.storage.retry import describe_error

if TYPE_CHECKING:
    from shardmill.storage.s3_client import S3Client

#: By field: the environment variables that set it, in order of precedence.
_VARIABLES = {
    "access_key_id": ["AWS_ACCESS_KEY_ID"],
    "secret_access_key": ["AWS_SECRET_ACCESS_KEY"],
    "session_token": ["AWS_SESSION_TOKEN"],
    "role": ["SHARDMILL_AWS_ROLE"],
    "profile": ["AWS_PROFILE"],
    "region": ["AWS_REGION", "AWS_DEFAULT_REGION"],
    "endpoint_url": ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"],
}
#: By value of `role`: the botocore credential provider that it enables.
_ROLE_PROVIDERS = {
    "instance": "iam-role",
    "container": "container-role",
    "web_identity": "assume-role-with-web-identity",
}
#: The providers that read a profile's own settings.
_PROFILE_PROVIDERS = {"assume-role", "assume-role-with-web-identity", "sso", "login", "custom-process"}
_PROFILE_PROVIDERS |= {"shared-credentials-file", "config-file"}


@dataclass(repr=False)
class S3Login:
    """Uses the first that is set of: the access key, `role`, `profile`. With none, requests are anonymous."""

    access_key_id: str = ""
    secret_access_key: str = ""
    session_token: str = ""
    #: The source of the role that is attached to this machine or pod: a key of _ROLE_PROVIDERS.
    role: str = ""
    profile: str = ""
    region: str = ""
    endpoint_url: str = ""
    #: False, or the path of a CA bundle.
    verify: bool | str | None = None
    #: Passed to botocore's Config, such as `proxies`.
    client_options: dict[str, Any] = field(default_factory=dict)
    #: Appended to the error message for a missing or incomplete credential.
    recovery_hint: str = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or SHARDMILL_AWS_ROLE."

    @classmethod
    def from_environment(cls) -> S3Login:
        values: dict[str, Any] = {
            name: next(filter(None, map(get_credential_variable, variables)), "")
            for name, variables in _VARIABLES.items()
        }
        return cls(**values)

    def create_client(self, account: str | None = None) -> S3Client:
        try:
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError:
            raise UsageError("s3:// needs botocore, which is not installed. Install `shardmill[s3]`.") from None

        from shardmill.storage.s3_client import S3Client

        self._validate_fields()
        logging.getLogger("botocore").setLevel(logging.WARNING)  # Its debug messages contain session tokens.
        is_anonymous = not (self.access_key_id or self.role or self.profile)
        try:
            return S3Client(self._create_botocore_client(is_anonymous), self.recovery_hint if is_anonymous else None)
        except (BotoCoreError, ClientError, TypeError, ValueError) as error:
            raise AccessError(f"S3: {describe_error(error)}. Check the AWS settings.") from None

    def _validate_fields(self) -> None:
        secrets = self.access_key_id + self.secret_access_key + self.session_token
        if secrets and not (self.access_key_id and self.secret_access_key):
            raise AccessError(f"S3: an access key needs both its id and its secret. {self.recovery_hint}")
        if not re.fullmatch("[ -~]*", secrets):  # The HTTP client would quote an invalid header in its error.
            raise AccessError("S3: the access key or session token has a line break or a non-ASCII character.")
        if self.role and self.role not in _ROLE_PROVIDERS:
            names = ", ".join(_ROLE_PROVIDERS)
            raise AccessError(f"S3: SHARDMILL_AWS_ROLE, or a connection's `role`, must be one of {names}.")
        if self.endpoint_url and not re.fullmatch(r"https?://[^\s@?]+", self.endpoint_url):
            raise AccessError("S3: the endpoint must be a URL such as https://HOST:PORT, with no password or query.")

    def _create_botocore_client(self, is_anonymous: bool) -> Any:
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.session import Session

        session = Session(profile=self.profile or None)
        session.set_config_variable("defaults_mode", "legacy")  # `auto` asks the metadata service for the region.
        if self.region:
            session.set_config_variable("region", self.region)
        allowed_methods = {_ROLE_PROVIDERS[self.role]} if self.role else _PROFILE_PROVIDERS if self.profile else set()
        resolver = session.get_component("credential_provider")
        resolver.providers = [provider for provider in resolver.providers if provider.METHOD in allowed_methods]
        if self.access_key_id:
            session.set_credentials(self.access_key_id, self.secret_access_key, self.session_token or None)
        elif not is_anonymous and session.get_credentials() is None:
            source = f"the {self.role} role" if self.role else f"the profile {self.profile}"
            raise AccessError(f"S3: {source} has no credentials on this machine. {self.recovery_hint}")
        config = Config(
            **self.client_options
            # S3 verifies each upload against the SHA-256 in its signature. Many other servers lack the newer checksums.
            | {"s3": self.client_options.get("s3", {}) | {"payload_signing_enabled": True}},
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            signature_version=UNSIGNED if is_anonymous else None,
            retries={"mode": "standard", "total_max_attempts": 1},  # S3Client retries, response bodies included.
            max_pool_connections=MAX_POOLED_CONNECTIONS,
        )
        return session.create_client("s3", endpoint_url=self.endpoint_url or None, verify=self.verify, config=config)
