"""Telling a team of a promotion, a refusal, a failure or drift.

MLflow's webhooks know only of the registry, so each notice is a tag of a model version. They do not fire where a
database is opened without a server, before the first version, or while MLflow is down. WHOSAID_WEBHOOK_URL serves then.
"""

import json
import os
from datetime import UTC, datetime
from typing import Literal

import requests
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from whosaid.core import messages
from whosaid.core.errors import RunError
from whosaid.core.mlflow_address import without_password
from whosaid.registry.tracking.client import connect, find_model

Event = Literal["promoted", "restored", "refused", "awaiting_approval", "failed", "drifted"]
TAG = "whosaid.notice"
URL_VARIABLE = "WHOSAID_WEBHOOK_URL"
_LONGEST_TEXT = 1500  # with JSON's escapes, it fits a tag's 5,000 characters


def tell(client: MlflowClient | None, model: str, version: int | None, event: Event, text: str) -> None:
    """A notice that cannot be sent is a warning: what it tells of has happened all the same."""
    notice = _notice(model, version, event, text)
    _post(notice)
    if client and version:
        try:
            client.set_model_version_tag(model, str(version), TAG, notice)
        except MlflowException as error:
            _warn_of_mlflow(error)


def tell_of_failure(tracking_uri: str | None, model: str, text: str) -> None:
    """A failed run may have no version of its own, so the champion carries its notice, or else the challenger."""
    notice = _notice(model, None, "failed", text)
    _post(notice)  # first, since the failure may be MLflow's
    try:
        client = connect(tracking_uri)
        aliases = found.aliases if (found := find_model(client, model)) else {}
        if version := aliases.get("champion") or aliases.get("challenger"):
            client.set_model_version_tag(model, str(version), TAG, notice)
    except (MlflowException, RunError) as error:
        _warn_of_mlflow(error)


def _notice(model: str, version: int | None, event: Event, text: str) -> str:
    text = without_password(text)[:_LONGEST_TEXT].encode(errors="replace").decode()
    at = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return json.dumps({"event": event, "model": model, "version": version, "at": at, "text": text}, ensure_ascii=False)


def _post(notice: str) -> None:
    if not (url := os.environ.get(URL_VARIABLE)):
        return
    try:
        reply = requests.post(url, notice.encode(), headers={"Content-Type": "application/json"}, timeout=10)
        fault = None if reply.ok else f"it answered {reply.status_code}"
    except requests.RequestException as error:
        fault = type(error).__name__  # its message would show the address, which is often a secret
    if fault:
        messages.warning(f"the notice did not reach {URL_VARIABLE} ({fault})")


def _warn_of_mlflow(error: Exception) -> None:
    messages.warning(without_password(f"the notice did not reach MLflow ({error})")[:300])
