"""The commands for Kubeflow and Vertex AI."""

import argparse
import json
import re
import tempfile
from pathlib import Path

import yaml
from kfp import compiler

from whosaid.cli.console import warn
from whosaid.cli.options import Command, add_config, add_pipeline
from whosaid.cli.overwriting import require_replaceable
from whosaid.config import Config, load_config
from whosaid.config.loading import addresses_in
from whosaid.core import storage
from whosaid.core.code_version import code_version
from whosaid.core.errors import InputError
from whosaid.core.formats import digest
from whosaid.evaluation.results import aligned
from whosaid.pipelines import schedules
from whosaid.pipelines.dag import build_pipeline, build_prediction_pipeline, prediction_name
from whosaid.pipelines.kubeflow import (
    SCHEDULES_KEEP_ACCOUNT,
    Kubeflow,
    parse_version,
    require_supported,
    shown,
    version_of,
)
from whosaid.pipelines.platform import cluster_of, cluster_platform, pipeline_name
from whosaid.pipelines.schedules import Compiled, PipelinesApi


def add_target(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_pipeline(parser)
    parser.add_argument(
        "--platform", choices=("kubeflow", "vertex"), help="default: vertex if cluster.project is set, else kubeflow"
    )


class Target:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.config: Config = load_config(arguments.config, arguments.overrides)
        has_project = self.config.cluster and self.config.cluster.project
        self.kind = arguments.platform or ("vertex" if has_project else "kubeflow")
        self.predicts = arguments.pipeline == "prediction"
        self.name = prediction_name(self.config) if self.predicts else pipeline_name(self.config)

    def compiled_for_server(self, scheduled: bool = False) -> Compiled:
        """Checks Kubeflow's release first, and compiles for it."""
        cluster = cluster_of(self.config)
        cluster_platform(self.config, self.kind)  # what is wrong with the config is told without a server
        if self.kind == "vertex":
            return self.compiled()
        release = Kubeflow(cluster).release()
        if not (version := parse_version(release)):
            version = version_of(cluster)
            if not cluster.kubeflow_version:
                warn(f"Kubeflow names no release, so {shown(version)} is assumed. Set cluster.kubeflow_version.")
        if scheduled and cluster.service_account and version < SCHEDULES_KEEP_ACCOUNT:
            require_supported(version)
            raise InputError(
                f"Kubeflow Pipelines {shown(version)} ignores a schedule's service account. Upgrade it to "
                f"{shown(SCHEDULES_KEEP_ACCOUNT)}, or remove cluster.service_account and use the namespace's default."
            )
        cluster = cluster.model_copy(update={"kubeflow_version": shown(version)})
        self.config = self.config.model_copy(update={"cluster": cluster})
        return self.compiled()

    def compiled(self) -> Compiled:
        build = build_prediction_pipeline if self.predicts else build_pipeline
        pipeline = build(self.config, cluster_platform(self.config, self.kind))
        cluster = cluster_of(self.config)
        read = [(key, at) for key, at in addresses_in(self.config) if key.startswith("prediction.") == self.predicts]
        if local := [key for key, address in read if not cluster.reaches(address)]:
            warn(f"tasks on a cluster cannot read this machine's paths: {', '.join(local)}")
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "pipeline.yaml")
            compiler.Compiler().compile(pipeline, str(file))
            specification = file.read_text()
        content = digest([specification, cluster.model_dump()])[:10]
        return Compiled(self.name, re.sub(r"\W", "-", f"{code_version()}-{content}"), specification)

    def api(self) -> PipelinesApi:
        if self.kind == "vertex":
            from whosaid.pipelines.vertex import Vertex  # takes seconds to import

            return Vertex(cluster_of(self.config))
        return Kubeflow(cluster_of(self.config))


def _add_compile_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument("--output", required=True, metavar="FILE", help="YAML, or JSON if it ends in .json")


def _compile(arguments: argparse.Namespace) -> None:
    require_replaceable([arguments.output], [arguments.config])
    pipeline = Target(arguments).compiled()
    text = pipeline.specification
    if arguments.output.endswith(".json"):
        spec, *platform = yaml.safe_load_all(text)
        text = json.dumps({"pipeline_spec": spec, "platform_spec": platform[0]} if platform else spec, indent=2)
    storage.write_bytes(arguments.output, text.encode())
    print(f"Wrote {pipeline.name}, version {pipeline.version}, to {arguments.output}")


def _submit(arguments: argparse.Namespace) -> None:
    target = Target(arguments)
    pipeline = target.compiled_for_server()
    address = target.api().submit(pipeline)
    print(f"Started {pipeline.name}, version {pipeline.version}: {address}")


def _add_schedule_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    action = parser.add_mutually_exclusive_group()
    action.add_argument(
        "--cron", help="create or update: five fields, in UTC, such as '0 3 * * *'. Without a flag, the time is kept"
    )
    action.add_argument("--list", action="store_true", help="show all of whosaid's schedules there")
    for name in ("pause", "resume", "delete"):
        action.add_argument(f"--{name}", action="store_true")


def _schedule(arguments: argparse.Namespace) -> None:
    target, cron = Target(arguments), arguments.cron and schedules.checked_cron(arguments.cron)
    if arguments.list:
        api = target.api()
    elif arguments.delete:
        api = target.api()
        for schedule in schedules.require_named(api, target.name):
            api.delete(schedule)
    elif arguments.pause or arguments.resume:
        api = target.api()
        schedules.set_paused(api, target.name, arguments.pause)
    elif target.config.retrain.force and not target.predicts:
        raise InputError("retrain.force would make every scheduled run train. Remove it from the config.")
    else:
        pipeline, api = target.compiled_for_server(scheduled=True), target.api()
        print(f"{schedules.apply(api, pipeline, cron)}: {target.name}")
    shown = [s for s in api.schedules() if s.name == target.name or (arguments.list and s.name.startswith("whosaid-"))]
    rows = [[s.name, s.cron, "paused" if s.paused else "active", s.version] for s in shown]
    print("\n".join(aligned([["schedule", "cron (UTC)", "state", "version"], *rows])) if rows else "No schedule.")


COMPILE = Command(_add_compile_arguments, _compile)
SUBMIT = Command(add_target, _submit)
SCHEDULE = Command(_add_schedule_arguments, _schedule)
