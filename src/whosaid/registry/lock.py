"""One writer at a time for a registered model.

MLflow has no transactions, but two registered models cannot share a name. Whoever creates NAME.lock holds the lock.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow import MlflowClient

from whosaid.core import messages
from whosaid.registry.tracking.client import EXISTING, MISSING, unless

# The lock is held for a few requests. A holder seen for longer is dead; the watcher's own clock tells.
LEASE_SECONDS = 30.0


def _holder(client: MlflowClient, name: str) -> str | None:
    with unless(MISSING):
        return client.get_registered_model(name).tags.get("holder", "")
    return None


def _release(client: MlflowClient, name: str, holder: str | None) -> None:
    if _holder(client, name) == holder:
        with unless(MISSING):
            client.delete_registered_model(name)


@contextmanager
def locked(client: MlflowClient, model_name: str, holder: str) -> Iterator[None]:
    """A retried task is the same holder, and so does not wait for its earlier try."""
    name, watched, since = f"{model_name}.lock", None, time.monotonic()
    while (current := _holder(client, name)) != holder:
        if current is None:
            with unless(EXISTING):
                client.create_registered_model(name, {"holder": holder}, "Held while whosaid moves aliases.")
        elif current != watched:
            watched, since = current, time.monotonic()
            messages.progress("waiting for another run to leave the registry")
        elif time.monotonic() - since > LEASE_SECONDS:
            _release(client, name, current)
        else:
            time.sleep(0.2)
    try:
        yield
    finally:
        _release(client, name, holder)
