"""DINOv2-small in PyTorch: PICTURES.parquet SIZE. Prints the seconds to load it and to decode and embed them."""

import io
import sys
import time

import numpy as np
import pyarrow.parquet as pq
import torch
from PIL import Image
from transformers import Dinov2Model

size, mean, deviation = int(sys.argv[2]), torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
started = time.perf_counter()
model = Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
with torch.inference_mode():
    for batch in pq.ParquetFile(sys.argv[1]).iter_batches(32):
        pictures = [Image.open(io.BytesIO(content)).convert("RGB") for content in batch["image"].to_pylist()]
        pixels = torch.from_numpy(np.stack([picture.resize((size, size)) for picture in pictures]))
        model(((pixels / 255 - mean) / deviation).permute(0, 3, 1, 2)).pooler_output.numpy()
print(time.perf_counter() - started)
