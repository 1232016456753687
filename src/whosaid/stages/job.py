"""What a stage is given. Most stages do the same for each question, and so are written for one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from whosaid.config import Config
from whosaid.core import messages
from whosaid.core.form import Form
from whosaid.data.prepared import Features, load_rows
from whosaid.data.snapshot import Snapshot

Value = TypeVar("Value")


@dataclass(frozen=True)
class Job:
    """`job[NAME]` is the folder of the artifact that the stage's component calls NAME."""

    config: Config
    cache_uri: str
    run_key: str
    locate: Callable[[str], Path]
    trained: Sequence[Path] = ()  # the training tasks' predictions, or their models
    form: Form = field(default_factory=Form)
    question: str = ""

    def __getitem__(self, artifact: str) -> Path:
        return self.locate(artifact)

    @cached_property
    def snapshot(self) -> Snapshot:
        return Snapshot.load(self["snapshot"])

    @cached_property
    def features(self) -> Features:
        return Features.load(self["features"])

    @cached_property
    def rows(self) -> dict[str, np.ndarray]:
        return load_rows(self["features"])

    def about(self, name: str) -> Self:
        """With that question's own config, and its part of every artifact."""
        return replace(
            self,
            config=self.config.for_question(name),
            locate=lambda artifact: self.form.part(self[artifact], name),
            trained=[self.form.part(folder, name) for folder in self.trained],
            question=name,
        )

    @property
    def jointly(self) -> Self:
        """For the fine-tuned network that the questions share."""
        return replace(self, config=self.config.jointly(self.form))

    def each(self, work: Callable[..., Value], *arguments: Any) -> dict[str, Value]:
        """By question, what `work` makes of its job and the `arguments`."""
        results = {}
        for name in self.form.names:
            with messages.about(name if self.form.several else ""):
                results[name] = work(self.about(name), *arguments)
        return results

    @property
    def spread(self) -> Callable[[Callable[[Any], bytes], Sequence[Any]], Iterable[bytes]] | None:
        """Lends the stage the workers of Dask or Dataflow, where the config names them."""
        return self._on_workers if self.config.beam.engine else None

    def _on_workers(self, work: Callable[[Any], bytes], tasks: Sequence[Any]) -> Iterable[bytes]:
        if not tasks:  # a night without new pictures needs no worker
            return []
        from whosaid.training.features import beam_runner  # Beam takes seconds to import

        options = beam_runner.picture_options(self.config, self.cache_uri, self.config.data.items)
        return beam_runner.spread(work, tasks, options, self.cache_uri)


def each_question(work: Callable[[Job], None]) -> Callable[[Job], object]:
    """Makes a stage of the work for one question."""
    return wraps(work)(lambda job: job.each(work))
