"""Embed the files of a folder with the model's own library: publishers.py LIBRARY MODEL FOLDER ROUNDS OUTPUT.npz"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image

Embed = Callable[[list[Path]], np.ndarray]
BATCH = 16


def in_batches(forward: Callable[[list[Image.Image]], torch.Tensor]) -> Embed:
    def embed(files: list[Path]) -> np.ndarray:
        batches = (files[start : start + BATCH] for start in range(0, len(files), BATCH))
        return torch.cat([forward([Image.open(file).convert("RGB") for file in batch]) for batch in batches]).numpy()

    return embed


def with_timm(name: str) -> Embed:
    import timm

    model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return in_batches(lambda pictures: model(torch.stack([transform(picture) for picture in pictures])))


def with_transformers(name: str) -> Embed:
    from transformers import AutoImageProcessor, AutoModel

    model, processor = AutoModel.from_pretrained(name).eval(), AutoImageProcessor.from_pretrained(name)
    return in_batches(lambda pictures: model(**processor(pictures, return_tensors="pt")).last_hidden_state[:, 0])


def with_sentence_transformers(name: str) -> Embed:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu")
    return lambda files: model.encode([file.read_text() for file in files])


def main(library: str, name: str, folder: str, rounds: str, output: str) -> None:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    loaders = {"timm": with_timm, "transformers": with_transformers, "sentences": with_sentence_transformers}
    embed, files = loaders[library](name), sorted(Path(folder).iterdir())
    seconds = []
    with torch.inference_mode():
        embed(files[:2])
        for _ in range(int(rounds)):
            started = time.process_time(), time.perf_counter()
            vectors = embed(files)
            seconds.append([time.process_time() - started[0], time.perf_counter() - started[1]])
    np.savez(output, vectors=vectors, seconds=seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
