"""Save each result as it arrives, and load it for any later request with the same inputs.

Each run appends to its own file, so runs can share a directory without a lock. A line holds a checksum
and JSON. A truncated or corrupt line is skipped.
"""

import errno
import json
import logging
import os
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from hashlib import blake2b
from io import FileIO
from pathlib import Path
from secrets import token_hex
from typing import Any

import numpy as np
from sklearn import get_config

from truefold.core.errors import InputError
from truefold.core.formatting import to_single_line
from truefold.engine.checkpoint.hashing import ContentHasher, ContentHashError
from truefold.engine.pipeline_spec import PipelineStep
from truefold.engine.responses import make_empty_predictions
from truefold.engine.runner import TaskRunner
from truefold.engine.tasks import ExecutionPath, FitCompleted, FitResult, FitTask
from truefold.estimators.user_code import get_core_versions

FORMAT_VERSION = 1
_FIT_REVISION = 2  # Increment this when the same request starts to produce a different fit.
_PREDICTION_FIELDS = "predicted", "proba", "decision"
_DISPLAY_CONFIG_KEYS = "display", "print_changed_only"


class Journal:
    """The saved entries of one `FitContext`, from all runs."""

    def __init__(self, directory: Path, context_key: str) -> None:
        self._stem = f"truefold-{FORMAT_VERSION}-{context_key}"
        self._path = directory / f"{self._stem}-{token_hex(6)}.fits"
        self._file: FileIO | None = None
        self._markers = self._list_files("running")
        self.was_interrupted = bool(self._markers)  # Also true while another run is in progress.

    def read_entries(self) -> Iterator[Any]:
        for path in self._list_files("fits"):
            with suppress(OSError), path.open("rb") as file:
                for line in file:
                    checksum, _, text = line.rstrip(b"\n").partition(b" ")
                    if checksum == _compute_checksum(text):
                        with suppress(ValueError):
                            yield json.loads(text)

    def create_run_marker(self) -> None:
        """Create a marker file, which remains if this process is killed."""
        with suppress(OSError):
            if (marker := self._path.with_suffix(".running")) not in self._markers:
                marker.touch()
                self._markers.append(marker)

    def append(self, entry: Any) -> None:
        text = json.dumps(entry, separators=(",", ":")).encode()
        line = memoryview(b"\n%s %s" % (_compute_checksum(text), text))  # The newline ends a truncated line.
        self._file = self._file or FileIO(self._path, "a")
        while line:
            line = line[self._file.write(line) :]

    def close(self) -> None:
        with suppress(OSError):
            if self._file:
                self._file.close()
            for marker in self._markers:
                marker.unlink(missing_ok=True)

    def _list_files(self, extension: str) -> list[Path]:
        with suppress(OSError):
            paths = self._path.parent.glob(f"{self._stem}-{'[0-9a-f]' * 12}.{extension}")
            return sorted(path for path in paths if path.is_file())
        return []


def _compute_checksum(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)


class Checkpoint:
    """The checkpoint directory of one run."""

    def __init__(self, directory: Any) -> None:
        if not isinstance(directory, str | os.PathLike) or not os.fspath(directory):
            raise InputError(f"checkpoint must be the path of a directory, not {directory!r}.")
        self.directory, self.hasher = Path(directory).expanduser().absolute(), ContentHasher()
        self._journals: dict[bytes, Journal] = {}
        self._has_warned = False
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
                reason = (
                    "it is a file"
                    if isinstance(error, FileExistsError)
                    else getattr(error, "strerror", error)
                )
                raise InputError(f"Cannot use {directory} as the checkpoint directory: {reason}.") from error

    def get_journal(self, context_key: bytes) -> Journal:
        return self._journals.get(context_key) or self._journals.setdefault(
            context_key, Journal(self.directory, context_key.hex()[:24])
        )

    def log_first_failure(self, reason: str) -> None:
        """Log the first failure. A Python warning is not used, because a filter could make it an error."""
        if not self._has_warned:
            self._has_warned = True
            message = "truefold: The run continues, but not all its work is saved in %s: %s."
            logging.getLogger("truefold").warning(message, self.directory, reason)

    def close(self) -> None:
        for journal in self._journals.values():
            journal.close()


class ResultCache:
    """The saved results of one engine. A fit whose inputs cannot be hashed is neither saved nor loaded."""

    def __init__(self, checkpoint: Checkpoint, runner: TaskRunner) -> None:
        self._checkpoint, self._runner = checkpoint, runner
        self._journal: Journal | None = None
        self._saved: dict[str, tuple[ExecutionPath, list[float], Any]] = {}
        self._keys: dict[int, str] = {}  # Of the current batch, by request index.
        self._key = self._try_hash(self._collect_shared_inputs())
        if self._key:
            self._journal = checkpoint.get_journal(self._key)
            for entry in self._journal.read_entries():
                with suppress(TypeError, ValueError):
                    fast_paths, fallback_reason, results = entry
                    path = ExecutionPath(tuple(fast_paths), fallback_reason)
                    self._saved.update((key, (path, scores, outputs)) for key, scores, outputs in results)

    @property
    def was_interrupted(self) -> bool:
        return self._journal is not None and self._journal.was_interrupted

    def load_results(self, tasks: list[FitTask]) -> Iterator[FitCompleted]:
        """Compute the request keys of `tasks`, and yield the fits whose results are all checkpointed."""
        self._keys = dict(self._compute_request_keys(tasks))
        if self._journal:
            self._journal.create_run_marker()
        for task in tasks if self._saved else ():
            for requests in task.pending.values():
                with suppress(KeyError, TypeError, ValueError):
                    saved = [self._saved[self._keys[pending.request_index]] for pending in requests]
                    results = [
                        (
                            pending.request_index,
                            self._decode_result(task.folds[pending.test_index].test, scores, outputs),
                        )
                        for pending, (_, scores, outputs) in zip(requests, saved, strict=True)
                    ]
                    yield FitCompleted(
                        results, max((path for path, *_ in saved), key=lambda path: bool(path.why_plain))
                    )

    def save(self, completed: FitCompleted) -> None:
        results = [
            (
                self._keys[request_index],
                scores,
                predictions and [_encode_array(getattr(predictions, name)) for name in _PREDICTION_FIELDS],
            )
            for request_index, (scores, predictions) in completed.results
            if request_index in self._keys
        ]
        try:
            if results and self._journal:
                self._journal.append((*completed.path, results))
        except OSError as error:
            self._checkpoint.log_first_failure(error.strerror or to_single_line(error))

    def _decode_result(self, rows: np.ndarray, scores: list[float], outputs: Any) -> FitResult:
        predictions = None
        if outputs:
            arrays: dict[str, Any] = dict(zip(_PREDICTION_FIELDS, map(_decode_array, outputs), strict=True))
            predictions = make_empty_predictions(self._runner.fit_context.dataset, rows)._replace(**arrays)
        return FitResult(tuple(map(float, scores)), predictions)

    def _collect_shared_inputs(self) -> tuple[Any, ...]:
        config = {name: value for name, value in get_config().items() if name not in _DISPLAY_CONFIG_KEYS}
        # The model's steps are part of each request's own key.
        return (
            FORMAT_VERSION,
            _FIT_REVISION,
            get_core_versions(),
            config,
            replace(self._runner.fit_context, model=type(self._runner.fit_context.model)),
        )

    def _compute_request_keys(self, tasks: list[FitTask]) -> Iterator[tuple[int, str]]:
        """Yield the index and key of each pending request whose steps can be hashed."""
        if not self._key:
            return
        specs = dict.fromkeys(spec for task in tasks for spec in task.specs)
        step_hashes: dict[PipelineStep, bytes] = {
            step: self._try_hash((step.name, step.estimator))
            for step in dict.fromkeys(step for spec in specs for step in spec.steps)
        }
        spec_hashes = {
            spec: b"".join(map(step_hashes.__getitem__, spec.steps))
            for spec in specs
            if all(map(step_hashes.get, spec.steps))
        }
        grouped_specs = {
            spec for spec in spec_hashes if spec.columns or self._runner.get_group_key(spec) is not spec
        }
        for task in tasks:
            training_hash = _hash_parts(self._key, repr(task.folds[0].key[0]).encode(), task.folds[0].key[1])
            fold_hashes = [
                _hash_parts(training_hash, fold.test.astype(np.int64).tobytes()) for fold in task.folds
            ]
            # A fast path's rounding may depend on the other specs in its group.
            group_hash = _hash_parts(*(spec_hashes[spec] for spec in task.specs if spec in grouped_specs))
            for spec in filter(spec_hashes.__contains__, task.pending):
                fit_hash = spec_hashes[spec] + (group_hash if spec in grouped_specs else b"")
                for request_index, test_index, threshold, keep_predictions in task.pending[spec]:
                    options = repr((threshold, keep_predictions)).encode()
                    yield request_index, _hash_parts(fold_hashes[test_index], fit_hash, options).hex()

    def _try_hash(self, value: Any) -> bytes:
        """Return the content hash of `value`, or log a warning and return empty bytes."""
        try:
            return self._checkpoint.hasher.compute_hash(value)
        except ContentHashError as error:
            self._checkpoint.log_first_failure(
                "the model or metric holds a value that cannot be compared between runs "
                f"({to_single_line(error)})"
            )
            return b""


def _hash_parts(*parts: bytes) -> bytes:
    return blake2b(b"".join(parts), digest_size=16).digest()


def _encode_array(values: np.ndarray | None) -> Any:
    if values is None:
        return None
    values = values.astype(float) if values.dtype.hasobject else values
    return values.dtype.str, values.shape, b64encode(values.tobytes()).decode()


def _decode_array(encoded: Any) -> np.ndarray | None:
    if encoded is None:
        return None
    dtype, shape, text = encoded
    return np.frombuffer(bytearray(b64decode(text)), dtype).reshape(shape)
