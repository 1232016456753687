"""Where a stage's Beam pipelines run."""

from collections.abc import Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from whosaid.config import Config
from whosaid.core import storage
from whosaid.core.errors import InputError

# DirectRunner would first try to download Prism.
_IN_PROCESS = "--runner=FnApiRunner"


def new_pipeline(options: Sequence[str] = ()) -> beam.Pipeline:
    """Without options it runs in this process, as any pipeline that touches the task's own disk must."""
    return beam.Pipeline(options=PipelineOptions([_IN_PROCESS, *options], save_main_session=False))


def picture_options(config: Config, *addresses: str) -> list[str]:
    """For the pipeline that decodes and embeds. It reads and writes by address alone, so it can run anywhere."""
    options = list(config.beam.options)
    runner = str(PipelineOptions([_IN_PROCESS, *options]).get_all_options()["runner"]).lower()
    if "dataflow" in runner:
        if local := [address for address in addresses if not storage.is_bucket(address)]:
            raise InputError(f"{local[0]}: Dataflow's workers cannot reach this. Put pictures and cache in a bucket.")
        if config.cluster:  # the user's own options come last, and win
            options = [f"--sdk_container_image={config.cluster.image('beam')}", "--sdk_location=container", *options]
    return options
