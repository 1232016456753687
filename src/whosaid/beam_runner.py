"""Where a stage's Beam pipelines run."""

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions


def new_pipeline() -> beam.Pipeline:
    # DirectRunner would first try to download Prism; the empty list keeps KFP's own arguments out of the options.
    return beam.Pipeline(options=PipelineOptions([], runner="FnApiRunner", save_main_session=False))
