"""TensorBoard's event file.

`SummaryWriter` writes from a thread of its own, where a full disk becomes a traceback.
"""

import os
import socket
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.metadata import create_summary_metadata
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto


class EventFile:
    def __init__(self, folder: Path, first_step: int) -> None:
        """TensorBoard hides what earlier files, of a killed run, hold from `first_step` on."""
        folder.mkdir(exist_ok=True)
        name = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}.{os.getpid()}"
        self._records = RecordWriter((folder / name).open("wb"))
        self._write(0, file_version="brain.Event:2")
        self._write(first_step, session_log=SessionLog(status=SessionLog.START))

    def log(self, values: dict[str, float], step: int) -> None:
        scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._write(step, summary=Summary(value=scalars))

    def log_text(self, tag: str, text: str, step: int) -> None:
        # Indented, so that TensorBoard shows users' text as text and not as Markdown.
        tensor = make_tensor_proto(["    " + text.replace("\n", "\n    ")])
        metadata = create_summary_metadata(None, None)
        value = Summary.Value(tag=f"{tag}/text_summary", metadata=metadata, tensor=tensor)
        self._write(step, summary=Summary(value=[value]))

    def close(self) -> None:
        self._records.close()

    def _write(self, step: int, **content: Any) -> None:
        self._records.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
        self._records.flush()
