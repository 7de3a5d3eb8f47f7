"""The local embedding model."""

import os
import platform
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from loomwork.memory.facts.models import KeywordFallback
from loomwork.workers.base.errors import InfrastructureError, InvalidRequestError, LoomworkError
from loomwork.workers.base.forge_variables import remove_forge_variables
from loomwork.workers.base.state_directory import ensure_private_directory, get_state_directory

_MODEL_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_MODEL_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"  # changing it invalidates stored vectors
_TOKENIZER_FILE, _WEIGHTS_FILE = "tokenizer.json", "model_quantized.onnx"
_MAX_TOKENS = 256
_DOWNLOAD_MARKER_DIRECTORY_NAME = "fetching"
DOWNLOAD_TIMEOUT_SECONDS = 900
REINDEX_STEP = "Run `loomwork memory reindex`."
_REINSTALL_STEP = "Run `uv tool install --force --python 3.14 .` in the Loomwork checkout."
_load_lock = threading.Lock()


class EmbeddingModel:
    def __init__(self, directory: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # idle threads busy-wait, taking CPU from agents
        try:
            self._session = onnxruntime.InferenceSession(
                directory / _WEIGHTS_FILE, options, ["CPUExecutionProvider"]
            )
            tokenizer = Tokenizer.from_file(str(directory / _TOKENIZER_FILE))
        except Exception as error:  # neither library has a base class for its errors
            raise InfrastructureError(
                f"The embedding model in {directory} cannot be loaded.",
                evidence=str(error),
                next_step=f"Delete {_WEIGHTS_FILE} from that directory; the model is then downloaded again.",
            ) from error
        tokenizer.padding, tokenizer.truncation = None, Truncation(_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()

    def embed_text(self, text: str) -> bytes:
        """Return the embedding of `text` as int8 values. Only its direction is meaningful."""
        import numpy as np

        token_ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        inputs = {
            "input_ids": token_ids,
            "attention_mask": np.ones_like(token_ids),
            "token_type_ids": np.zeros_like(token_ids),
        }
        mean = self._session.run(None, inputs)[0][0].mean(axis=0)
        return bytes(np.rint(mean * (127 / np.abs(mean).max())).astype(np.int8))


def get_model_directory() -> Path:
    configured_directory = os.environ.get("LOOMWORK_MODEL_DIR")
    return (
        Path(configured_directory).expanduser().resolve()
        if configured_directory
        else get_state_directory() / "model"
    )


def is_offline() -> bool:
    return os.environ.get("LOOMWORK_OFFLINE", "").strip().lower() not in ("", "0", "false", "no", "off")


def check_runtime() -> KeywordFallback | None:
    """Return why onnxruntime cannot be used, or None. It is imported only if there is a model to load."""
    if not find_spec("onnxruntime"):
        if (sys.platform, platform.machine()) == ("darwin", "x86_64"):
            return KeywordFallback(
                "onnxruntime has no build for Intel Macs",
                "Use the words that the facts contain. On Apple silicon, use an arm64 Python 3.14.",
            )
        return KeywordFallback(
            f"onnxruntime is not installed for Python {platform.python_version()}", _REINSTALL_STEP
        )
    return _import_runtime() if (get_model_directory() / _WEIGHTS_FILE).exists() else None


@cache
def _import_runtime() -> KeywordFallback | None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import_module("onnxruntime")
    except ImportError as error:
        return KeywordFallback(f"onnxruntime cannot be imported ({error})", _REINSTALL_STEP)
    return None


def explain_missing_model() -> KeywordFallback:
    """Return why `load_model` returned None."""
    if fallback := check_runtime():
        return fallback
    if is_offline():
        return KeywordFallback(
            f"the embedding model is not in {get_model_directory()}, "
            "and LOOMWORK_OFFLINE forbids downloading it",
            "Unset LOOMWORK_OFFLINE and run `loomwork memory reindex`, "
            "or set LOOMWORK_MODEL_DIR to a copy of the model.",
        )
    return KeywordFallback("the embedding model has not been downloaded yet", REINDEX_STEP)


def load_model() -> EmbeddingModel | None:
    """Return the model if it is installed and can run. Starts no download."""
    if not (get_model_directory() / _WEIGHTS_FILE).exists() or check_runtime():
        return None
    with _load_lock:
        return _load_model(get_model_directory())


def get_available_model(*, detach_download: bool) -> EmbeddingModel | None:
    """Return the model, or None if it is unavailable. If permitted, start a background download."""
    if model := load_model():
        return model
    if not (check_runtime() or is_offline()) and _claim_download_attempt():
        run_download = _spawn_detached_download().wait if detach_download else _try_download_model
        threading.Thread(target=run_download, daemon=True).start()
    return None


def download_model() -> Path:
    directory = get_model_directory()
    if (directory / _WEIGHTS_FILE).exists():
        return directory
    if is_offline():
        raise InvalidRequestError(
            "LOOMWORK_OFFLINE forbids downloading the embedding model.", next_step="Unset LOOMWORK_OFFLINE."
        )
    for name in ("TELEMETRY", "PROGRESS_BARS", "IMPLICIT_TOKEN"):
        os.environ.setdefault(f"HF_HUB_DISABLE_{name}", "1")
    from huggingface_hub import hf_hub_download

    directory.mkdir(parents=True, exist_ok=True)
    # The weights are downloaded last, because their presence marks the model as complete.
    for name in (_TOKENIZER_FILE, f"onnx/{_WEIGHTS_FILE}"):
        try:
            cached_path = Path(hf_hub_download(_MODEL_REPOSITORY, name, revision=_MODEL_REVISION))
        except Exception as error:  # huggingface_hub does not wrap its HTTP client's errors
            raise InfrastructureError(
                f"{_MODEL_REPOSITORY} could not be downloaded.",
                evidence=str(error),
                next_step="Check the connection and try again. Recall uses keywords meanwhile.",
            ) from error
        temporary_path = directory / f"{cached_path.name}.{os.getpid()}.new"
        shutil.copyfile(cached_path, temporary_path)
        temporary_path.replace(directory / cached_path.name)
    return directory


@cache
def _load_model(directory: Path) -> EmbeddingModel:
    return EmbeddingModel(directory)


def _claim_download_attempt() -> bool:
    """Return True for only one caller, across all processes, in each `DOWNLOAD_TIMEOUT_SECONDS` interval."""
    interval_number = int(time.time() // DOWNLOAD_TIMEOUT_SECONDS)
    marker_path = ensure_private_directory(_DOWNLOAD_MARKER_DIRECTORY_NAME) / str(interval_number)
    try:
        marker_path.touch(exist_ok=False)
    except FileExistsError:
        return False
    for expired_marker in set(marker_path.parent.iterdir()) - {marker_path}:
        expired_marker.unlink(missing_ok=True)
    return True


def _try_download_model() -> None:
    with suppress(LoomworkError, OSError):
        download_model()


def _spawn_detached_download() -> subprocess.Popen[bytes]:
    """Start the download in a process that outlives a short-lived CLI command."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.fetch_model"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=remove_forge_variables(os.environ),
        start_new_session=True,
    )
