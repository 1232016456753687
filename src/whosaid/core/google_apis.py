"""Clients of Google's REST APIs."""

from typing import Any


def rest_client(client_class: Any, endpoint: str) -> Any:
    """Google's default credentials are never sent to a plain http:// endpoint, such as an emulator."""
    from google.auth.credentials import AnonymousCredentials

    credentials = AnonymousCredentials() if endpoint.startswith("http://") else None
    return client_class(credentials=credentials, transport="rest", client_options={"api_endpoint": endpoint})


def transient_retry() -> Any:
    """For requests that are safe to repeat. These clients retry nothing unless told to."""
    from google.api_core.retry import Retry

    return Retry(timeout=120)
