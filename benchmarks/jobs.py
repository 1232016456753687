"""Work that speed.py and scale.py time in processes of its own: NAME ARGUMENTS. Some print their own seconds last."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def embedding_alone(size: str, *files: str) -> None:
    """A run's own decoding and backbone, two batches at a time as there, with nothing stored."""
    from concurrent.futures import ThreadPoolExecutor

    import numpy as np
    import pyarrow.parquet as pq
    import tensorflow as tf

    from whosaid.config.backbone import Backbone
    from whosaid.inference.prepare import Preparation
    from whosaid.training.features.backbones import frozen_backbone
    from whosaid.training.features.model_files import gather_picture_model

    backbone, prepare = Backbone(name="dinov2-small", image_size=int(size)), Preparation(int(size)).apply
    with tempfile.TemporaryDirectory() as scratch:
        gather_picture_model(backbone, None, Path(scratch))
        embed = frozen_backbone(backbone, Path(scratch))[0]
    embed = tf.function(embed, [tf.TensorSpec([None, int(size), int(size), 3], tf.uint8)], autograph=False)
    batches = (batch["image"].to_pylist() for file in files for batch in pq.ParquetFile(file).iter_batches(32))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda contents: embed(np.stack([prepare(content) for content in contents])).numpy(), batches))


def kernel_em(file: str) -> None:
    """From arrays to a fitted `CrowdClassifier`, as peers/annot_mix.py does it."""
    import numpy as np

    from whosaid import CrowdClassifier

    data = np.load(file)
    started = time.perf_counter()
    model = CrowdClassifier().fit(data["train"], data["answers"])
    print(time.perf_counter() - started, 100 * np.mean(model.predict(data["test"]) == data["test_labels"]))


def beam_embedding(file: str, size: str) -> None:
    from whosaid.config.backbone import Backbone
    from whosaid.data.item_search import find_items
    from whosaid.data.items import PICTURES, item_key, read_items
    from whosaid.data.prepared import store_encoder
    from whosaid.data.screening import ItemTraits
    from whosaid.training.features.cache import ItemCache
    from whosaid.training.features.encoders import plan_encoder
    from whosaid.training.features.fill_cache import Work, fill_cache

    contents = read_items(item.location for item in find_items([file], PICTURES).items)
    work = Work({location: item_key(content, PICTURES) for location, content in contents}, 1)
    with tempfile.TemporaryDirectory() as scratch:
        cache, started = ItemCache(scratch), time.perf_counter()
        plan = plan_encoder(Backbone(image_size=int(size)), "resize", ItemTraits())
        store_encoder(plan.write, cache.backbone_archive)
        fill_cache(cache, plan.spec, PICTURES, [work], [])
        print(time.perf_counter() - started)


def crowd_layer(config_file: str, folder: str, epochs: str) -> None:
    """Whole replicates, with validation after every epoch, after a first one."""
    from whosaid.config import load_config
    from whosaid.training.devices import choose_devices
    from whosaid.training.features.dataset_files import load_dataset
    from whosaid.training.fits import MethodFits

    config = load_config(config_file, [f"training={{epochs: {epochs}, patience: {epochs}}}"])
    devices = choose_devices(config)
    fits = MethodFits(
        config, load_dataset(*(Path(folder, name) for name in ("records", "features", "consensus"))), devices
    )
    fits.fit("crowd-layer", 0)
    started = time.perf_counter()
    trained = sum(fits.fit("crowd-layer", replicate).last_epoch for replicate in (1, 2, 3))
    print((time.perf_counter() - started) / trained)


def _medians(*calls, rounds: int) -> None:
    def seconds(call) -> float:
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    print(*map(statistics.median, zip(*([seconds(call) for call in calls] for _ in range(rounds)), strict=True)))


def fundus(*files: str) -> None:
    from whosaid.inference.decode import decode
    from whosaid.inference.fundus import normalize_fundus

    contents = [Path(file).read_bytes() for file in files]
    _medians(
        lambda: [normalize_fundus(content, 587) for content in contents],
        lambda: [decode(content, 600) for content in contents],  # the reduced decoding that normalisation starts with
        rounds=9,
    )


def serving(model_dir: str, file: str) -> None:
    import mlflow.pyfunc
    import pandas as pd

    from whosaid.inference.graphs import Graph
    from whosaid.inference.prepare import Preparation
    from whosaid.registry.locate import CLASSIFIER_IN_MODEL

    request = pd.read_parquet(file, columns=["image"])[:1]
    model, backbone = mlflow.pyfunc.load_model(model_dir), Graph(Path(model_dir, CLASSIFIER_IN_MODEL, "backbone"))
    pixels = {"pixels": Preparation(112).apply(request["image"][0])[None]}
    _medians(lambda: model.predict(request), lambda: backbone(pixels)["embedding"].numpy(), rounds=200)


def dawid_skene(file: str, iterations: str) -> None:
    from whosaid import read_grades
    from whosaid.consensus.em import Tally, dawid_skene, run_em

    votes = read_grades(file).votes
    _medians(
        lambda: run_em(Tally(votes), dawid_skene, votes.mean_opinions(), max_iterations=int(iterations), tolerance=0),
        rounds=3,
    )


def stage(name: str, config_file: str, folder: str) -> None:
    """One of ingest, aggregate and em, without its imports."""
    from whosaid.config import load_config
    from whosaid.consensus.posterior import class_posterior
    from whosaid.data.snapshot import Snapshot
    from whosaid.stages.in_process import InProcess
    from whosaid.stages.ingest import ingest

    config, snapshot = load_config(config_file), Path(folder, "snapshot")
    if name == "aggregate":
        from whosaid.training.features.grade_records import write_grade_records
    started = time.perf_counter()
    if name == "ingest":
        ingest(InProcess(config, Path(folder), str(Path(folder, "cache"))).job())
    elif name == "aggregate":
        write_grade_records(config, Snapshot.load(snapshot), Path(folder, "records"))
    else:
        class_posterior(Snapshot.load(snapshot).votes[0], "dawid-skene")
    print(time.perf_counter() - started)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
