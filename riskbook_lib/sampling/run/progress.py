"""How far a run has come and how long it has left, as a bar or as a line in a file."""

import statistics
import time
from collections import deque
from contextlib import suppress

from tqdm import tqdm

from riskbook_lib._files import atomic_write
from riskbook_lib.sampling.run.plan import Plan
from riskbook_lib.sampling.run.schedule import Schedule
from riskbook_lib.sampling.run.stages import Stage
from riskbook_lib.sampling.run.status_line import duration, is_silent, status_file


class Progress:
    """Follows `stages` as they grow. `seconds` is what those already there took."""

    def __init__(
        self, schedule: Schedule, plan: Plan, stages: list[Stage], seconds: float
    ) -> None:
        self.schedule, self._plan, self._stages = schedule, plan, stages
        self._file = status_file()
        done = sum(schedule.cost(stages[: i + 1]) for i in range(len(stages)))
        self._paces = deque([seconds / done] if stages else [], maxlen=5)
        self._last = time.perf_counter()
        # tqdm.auto would leave widget state, and so outside requests, in a built page.
        self._bar = tqdm(
            desc="drawing from the prior",
            total=1,
            leave=False,
            disable=is_silent() or self._file is not None,
            bar_format="|{bar:20}| {desc}",
            miniters=0,
        )
        if stages:
            self._show()

    @property
    def pace(self) -> float | None:
        """The seconds that a unit of the schedule's work has lately taken."""
        return statistics.median_low(self._paces) if self._paces else None

    def advance(self, length: int) -> None:
        """Note that a stage of this length has just been added."""
        now = time.perf_counter()
        work = length * self.schedule.cost(self._stages)
        if self._stages[-1].beta > 0:  # draws from the prior cost far less
            self._paces.append((now - self._last) / work)
        self._last = now
        self._show()

    def close(self) -> None:
        self._bar.close()
        self._write("")

    def _show(self) -> None:
        stages = self._stages
        status = self.schedule.status(stages[-1])
        work = self.schedule.work_left(stages, self._plan)
        if work and self.pace:
            status += f", about {duration(work * self.pace)} left"
        self._write(status)
        self._bar.n = 0 if work is None else len(stages) / (len(stages) + work)
        turned = len(stages) < 2 or stages[-1].heating != stages[-2].heating
        self._bar.set_description_str(status, refresh=turned)
        self._bar.update(0)

    def _write(self, status: str) -> None:
        if self._file is not None:
            # A status that nobody can read is no reason to lose a run.
            with suppress(OSError), atomic_write(self._file) as file:
                file.write(status.encode())
