"""Large simulated projects: drawn pictures of 8 by 8 pixels, and simulated graders."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq


def write_project(folder: Path, images: int, grades: int, graders: int, classes: int) -> Path:
    """Returns its config. Ids and pictures are all distinct, and the last 2% of the images are the test set."""
    random, tested = np.random.default_rng(0), max(images // 50, 10 * classes)
    truth = random.integers(classes, size=images + tested)
    ids = pa.array([f"image_{index:08d}" for index in range(len(truth))])
    image = np.sort(np.concatenate([np.arange(images), random.integers(images, size=grades - images)]))
    workloads = random.lognormal(0, 1, graders)
    grader = np.concatenate(
        [np.arange(graders), random.choice(graders, grades - graders, p=workloads / workloads.sum())]
    )
    random.shuffle(grader)
    wrong = random.random(grades) > random.uniform(0.55, 0.9, graders)[grader]
    label = (truth[image] + wrong * random.choice([-1, 1], grades)) % classes
    names = pa.array([f"simulated_{index:04d}" for index in range(graders)])
    folder.mkdir(parents=True, exist_ok=True)
    pa.csv.write_csv(
        pa.table({"image_id": ids.take(image), "grader_id": names.take(grader), "grade": label}), folder / "grades.csv"
    )
    pa.csv.write_csv(pa.table({"image_id": ids[images:], "grade": truth[images:]}), folder / "reference.csv")
    pixels = random.integers(96, size=(classes, 64), dtype=np.uint8)[truth] + random.integers(
        160, size=(len(truth), 64), dtype=np.uint8
    )
    pictures = [b"P5 8 8 255 " + row.tobytes() for row in pixels]
    pq.write_table(pa.table({"image_id": ids, "image": pictures}), folder / "images.parquet", row_group_size=4096)
    np.save(folder / "truth.npy", truth)
    (folder / "config.yaml").write_text(
        "name: simulated\ndata: {grades: grades.csv, items: images.parquet, reference: reference.csv}\n"
        "backbone: {name: pixels, image_size: 8}\nreplicates: 2\n"
    )
    return folder / "config.yaml"


def as_feature_vectors(config: Path, width: int = 384, clusters: int = 40) -> Path:
    """In the place of a project's pictures. Each class is many clusters, which a linear model cannot tell apart."""
    random, truth = np.random.default_rng(0), np.load(config.with_name("truth.npy"))
    centres = random.standard_normal((truth.max() + 1, clusters, 24), np.float32)
    hidden = centres[truth, random.integers(clusters, size=len(truth))]
    hidden += 0.9 * random.standard_normal(hidden.shape, np.float32)
    features = np.tanh(hidden @ random.standard_normal((24, width), np.float32) / 8)
    features += 0.2 * random.standard_normal(features.shape, np.float32)
    items = pq.read_table(config.with_name("images.parquet"), columns=["image_id"])
    items = items.append_column("features", pa.FixedSizeListArray.from_arrays(features.ravel(), width))
    pq.write_table(items, config.with_name("images.parquet"), row_group_size=4096)
    config.write_text(config.read_text().replace("backbone: {name: pixels, image_size: 8}\n", ""))
    return config
