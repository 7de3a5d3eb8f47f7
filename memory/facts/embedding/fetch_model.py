"""Download the embedding model and print its directory.

Run as `python -m loomwork.memory.facts.embedding.fetch_model`.
"""

import signal
import sys

from loomwork.memory.facts.embedding.model import DOWNLOAD_TIMEOUT_SECONDS, download_model
from loomwork.workers.base.errors import LoomworkError

if __name__ == "__main__":
    signal.alarm(DOWNLOAD_TIMEOUT_SECONDS)
    try:
        print(download_model())
    except LoomworkError as error:
        sys.exit(str(error))
