"""d3rlpy's cloning updates a second, on the data in an npz file."""

import json
import sys
import time

import d3rlpy
import numpy as np

path, width, batch_size, updates = sys.argv[1], *map(int, sys.argv[2:])
arrays = np.load(path)
data = d3rlpy.dataset.MDPDataset(
    *(arrays[key].astype("f4") for key in ("observations", "actions", "rewards", "dones"))
)
learner = d3rlpy.algos.BCConfig(
    batch_size=batch_size,
    encoder_factory=d3rlpy.models.VectorEncoderFactory([width, width], activation="tanh"),
    observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
).create()
quietly = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
epochs = learner.fitter(data, n_steps=2 * updates, n_steps_per_epoch=updates, **quietly)
next(epochs)  # start-up is not counted
started = time.perf_counter()
next(epochs)
print(json.dumps({"updates_per_second": updates / (time.perf_counter() - started)}))
