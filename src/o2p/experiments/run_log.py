"""A run's log: the records of the `o2p` logger."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from o2p.errors import O2PError
from o2p.io.output_directory import encode_text, stage_outputs

LOG_NAME, FAILURE_LOG_NAME = "run.log", "failed.log"


@contextmanager
def capture_log() -> Iterator[io.StringIO]:
    """Yield a buffer that receives the records of the `o2p` logger, from level INFO, within the block."""
    logger, buffer = logging.getLogger("o2p"), io.StringIO()
    handler, outer_level = logging.StreamHandler(buffer), logger.level
    handler.setFormatter(logging.Formatter("[%(asctime)s][%(name)s][%(levelname)s] - %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    try:
        yield buffer
    finally:
        logger.setLevel(outer_level)
        logger.removeHandler(handler)


def write_failure_log(directory: Path, text: str) -> None:
    """Add the log `text` of a failed run to `directory` if possible, and keep the outputs of an earlier run there."""
    with suppress(O2PError, OSError), stage_outputs(directory, keep_others=True) as staging:
        (staging / FAILURE_LOG_NAME).write_bytes(encode_text(text))
