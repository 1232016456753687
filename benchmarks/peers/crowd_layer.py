"""scikit-activeml's CrowdLayer: INPUTS.npz EPOCHS THREADS. Prints the seconds of an epoch, after a first short fit."""

import sys
import time

import numpy as np
import torch
from networks import classifier

data, epochs = dict(np.load(sys.argv[1])), int(sys.argv[2])
torch.set_num_threads(int(sys.argv[3]))
classifier("CrowdLayer", data, 1).fit(data["train"], data["answers"])
started = time.perf_counter()
classifier("CrowdLayer", data, epochs, l2=0.01).fit(data["train"], data["answers"])
print((time.perf_counter() - started) / epochs)
