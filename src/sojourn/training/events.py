"""The run's metrics again, as an event file for TensorBoard."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter

from sojourn.training.folder import METRICS

EVENTS = "events.out.tfevents.sojourn"


class Events:
    def __init__(self, folder: Path, started: float) -> None:
        """It starts with the rows that are there, so a resumed run shows no step twice."""
        self._began = time.time() - (time.monotonic() - started)
        self._file = RecordWriter(str((folder / EVENTS).absolute()))
        self._file.write(
            Event(wall_time=self._began, file_version="brain.Event:2").SerializeToString()
        )
        for line in (folder / METRICS).read_bytes().splitlines():
            self._write(json.loads(line))

    def add(self, row: Mapping[str, Any]) -> None:
        self._write(row)
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def _write(self, row: Mapping[str, Any]) -> None:
        event = Event(wall_time=self._began + row["seconds"], step=row["steps"])
        for name, value in row.items():
            if isinstance(value, float) and name != "seconds":
                event.summary.value.add(tag=f"{row['stage']}/{name}", simple_value=value)
        self._file.write(event.SerializeToString())
