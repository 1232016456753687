"""Vertex AI cannot mount secrets, so a task gets their names and reads them from Secret Manager as it starts."""

import os

from whosaid.core.errors import RunError
from whosaid.core.google_apis import rest_client, transient_retry

REFERENCE_PREFIX = "WHOSAID_SECRET_"


def load_secrets() -> None:
    references = {name: value for name, value in os.environ.items() if name.startswith(REFERENCE_PREFIX)}
    if not references:
        return
    from google.api_core.exceptions import GoogleAPIError
    from google.cloud.secretmanager import SecretManagerServiceClient

    endpoint = os.environ.get("WHOSAID_VAULT_ENDPOINT", "secretmanager.googleapis.com")
    client = rest_client(SecretManagerServiceClient, endpoint)
    for name, reference in references.items():
        try:
            secret = client.access_secret_version(name=reference, retry=transient_retry())
        except GoogleAPIError as error:
            raise RunError(f"{reference} cannot be read ({error}). Let the service account access it.") from None
        os.environ[name.removeprefix(REFERENCE_PREFIX)] = secret.payload.data.decode().rstrip("\r\n")
