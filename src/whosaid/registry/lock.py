"""One writer at a time for a registered model.

MLflow has no transactions. A writer puts a tag of its own on the model and reads the tags back: if it is alone it holds
the lock, and otherwise it withdraws and tries again. Whoever may move the model's aliases may also do that.
"""

import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from whosaid.core import messages
from whosaid.core.formats import digest
from whosaid.registry.tracking.client import create_model, find_model

# A holder renews its tag. One whose tag stays the same for this long is dead; the watcher's own clock tells.
LEASE_SECONDS = 30.0
RENEWAL_SECONDS = 5.0
_TAG_PREFIX = "whosaid.lock."


def _rivals(client: MlflowClient, name: str, own_tag: str) -> list[tuple[str, str]]:
    tags = client.get_registered_model(name).tags
    return [(tag, value) for tag, value in tags.items() if tag.startswith(_TAG_PREFIX) and tag != own_tag]


def _claim(client: MlflowClient, name: str, own_tag: str, holder: str) -> None:
    client.set_registered_model_tag(name, own_tag, f"{holder} {uuid.uuid4().hex}")


def _acquire(client: MlflowClient, name: str, own_tag: str, holder: str) -> None:
    first_seen: dict[tuple[str, str], float] = {}
    longest_pause = 0.4
    while True:
        if not (rivals := _rivals(client, name, own_tag)):
            _claim(client, name, own_tag, holder)
            if not (rivals := _rivals(client, name, own_tag)):
                return
            client.delete_registered_model_tag(name, own_tag)
            longest_pause = min(2 * longest_pause, 10)  # or on a slow server, writers would meet again and again
        if not first_seen:
            messages.progress("waiting for another run to leave the registry")
        for rival in rivals:
            if time.monotonic() - first_seen.setdefault(rival, time.monotonic()) > LEASE_SECONDS:
                client.delete_registered_model_tag(name, rival[0])
        time.sleep(random.SystemRandom().uniform(0.05, longest_pause))


@contextmanager
def locked(client: MlflowClient, model_name: str, holder: str, create: bool = True) -> Iterator[None]:
    """A retried task is the same holder, and so does not wait for its earlier try.

    Without `create`, a model that does not exist stays so, and there is nothing to lock.
    """
    if not find_model(client, model_name):
        if not create:
            yield
            return
        create_model(client, model_name)
    own_tag = _TAG_PREFIX + digest(holder)[:16]
    _acquire(client, model_name, own_tag, holder)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(RENEWAL_SECONDS):
            with suppress(MlflowException):  # the holder's own requests report an outage
                _claim(client, model_name, own_tag, holder)

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        released.set()
        renewing.join()
        client.delete_registered_model_tag(model_name, own_tag)
