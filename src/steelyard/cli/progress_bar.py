"""A progress bar on the terminal, shown only once work has gone on for a while."""

from __future__ import annotations

import threading
from typing import Any

SHOWN_AFTER = 1.5


class ProgressBar:
    """Work that reports its steps gets a bar that fills. Other work gets one that pulses."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shown: Any = None
        self._timer = threading.Timer(SHOWN_AFTER, self.update, ["Working", 0, None])
        self._timer.daemon = True
        self._timer.start()

    def update(self, name: str, done: int, total: int | None) -> None:
        from rich.console import Console
        from rich.progress import Progress

        with self._lock:
            if total is None and (self._shown or self._timer.finished.is_set()):
                return
            if not self._shown:
                self._shown = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
                self._shown.add_task(name, total=total)
                self._shown.start()
            self._shown.update(self._shown.task_ids[0], completed=done, total=total, description=name)

    def clear(self) -> None:
        """Make way for text."""
        with self._lock:
            self._timer.cancel()
            if self._shown:
                self._shown.stop()
                self._shown = None
