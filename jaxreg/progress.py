"""The progress bar of long eager runs."""

from typing import Any

_DELAY_SECONDS = 2.0


def progress_bar(total: int, name: str, unit: str, progress: bool | None) -> Any:
    """A tqdm bar: at once if `progress` is true, never if false, and else after a few seconds."""
    from tqdm.auto import tqdm  # Slow to import in a notebook.

    delay = 0 if progress else _DELAY_SECONDS
    return tqdm(total=total, desc=name, unit=unit, delay=delay, disable=progress is False)
