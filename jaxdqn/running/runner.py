"""Trains one group of runs: worker threads advance batches, and the caller's thread stores them."""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any

import jax
import numpy as np

from jaxdqn.analysis.results import curve_table
from jaxdqn.running import saving
from jaxdqn.running.machine import Machine
from jaxdqn.running.plan import Group, Run, nbytes
from jaxdqn.running.programs import Programs, compile_group
from jaxdqn.settings.combination import Settings
from jaxdqn.settings.config import Hyper
from jaxdqn.store.checkpoints import Checkpoints
from jaxdqn.store.files import Table
from jaxdqn.store.parts import PartWriter

CHUNK_SECONDS = 0.4
PATIENCE = 3.0  # seconds that a stop waits for the workers
CHECKPOINT_SHARE = 0.04  # of a worker's time, at most
QUICK_BYTES = 2**29  # in flight; more than this is not saved on Ctrl-C, which must be prompt


@dataclass(frozen=True)
class Job:
    """What all groups of a sweep share."""

    folder: Path
    machine: Machine
    hyper: Callable[[Settings], Hyper]
    checkpoints: Checkpoints
    checkpoint_every: float
    progress: Callable[..., None]  # (env steps, restored=False)
    callback: Callable[[Table], Any] | None
    programs: dict[Any, dict[Any, Programs]]  # those compiled so far
    meanwhile: Callable[[str | None], None]  # as for `compile_group`


class Runner:
    def __init__(self, group: Group, job: Job) -> None:
        self.group, self.job = group, job
        distinct = {id(run.settings): run.settings for run in group.runs}
        self.hypers = {key: job.hyper(settings) for key, settings in distinct.items()}
        self.on_device = lru_cache(2 * group.workers)(self._stack_hypers)  # seeds share theirs
        self.batches = deque(self._batches())
        self.stop = Event()
        self.errands: SimpleQueue[Callable[[], Any]] = SimpleQueue()  # for the caller's thread
        self.chunk = 1  # rounds; adapts to CHUNK_SECONDS, and has no effect on results

    def train(self) -> None:
        """Train and store every run. However this ends, runs that finished are stored."""
        group, job, started = self.group, self.job, time.perf_counter()
        key = group.trainer, group.width, *dict.fromkeys(job.machine.workers[: group.workers])
        if key not in job.programs:
            job.programs[key] = compile_group(group, job.machine, job.meanwhile)
        programs = job.programs[key]
        self.writer = PartWriter(job.folder, time.perf_counter() - started, group.env_steps)
        self.finished: deque[tuple[list[int], Any]] = deque()
        job.progress(0, restored=True)  # the wait until now was for the compiler
        pool, workers = ThreadPoolExecutor(group.workers), []
        try:
            devices = job.machine.workers[: group.workers]
            workers = [pool.submit(self._work, device, programs[device]) for device in devices]
            running = set(workers)
            for worker in workers:
                worker.add_done_callback(lambda w: self.errands.put(partial(_retire, w, running)))
            while running:
                try:
                    errand = self.errands.get(timeout=0.2)
                except Empty:
                    job.progress(0)
                else:
                    errand()
                self._store(everything=False)
        finally:
            self.stop.set()
            try:
                pool.shutdown(wait=False)
                wait(workers, PATIENCE)  # one in a very long episode is left behind
            finally:  # a second Ctrl-C
                self._store(everything=True)

    def _store(self, everything: bool) -> None:
        while self.finished:
            self.writer.add(*self.finished.popleft())
        if everything or self.writer.due():
            self.job.checkpoints.release(self.writer.flush())

    def _batches(self) -> list[list[Run]]:
        """The runs of a batch are in step: all from one checkpoint (these first), or all new."""
        alike = defaultdict(list)
        for run in self.group.runs:
            alike[self.job.checkpoints.latest.get(run.number)].append(run)
        width, order = self.group.width, sorted(alike, key=lambda saved: saved is None)
        return [alike[k][i : i + width] for k in order for i in range(0, len(alike[k]), width)]

    def _stack_hypers(self, keys: tuple[int, ...], device: Any) -> Hyper:
        hypers = [self.hypers[key] for key in keys]
        return jax.device_put(jax.tree.map(lambda *xs: np.stack(xs), *hypers), device)

    def _work(self, device: Any, programs: Programs) -> None:
        while not self.stop.is_set():
            try:
                batch = self.batches.popleft()
            except IndexError:
                return
            self._train_batch(batch, device, programs)

    def _train_batch(self, batch: list[Run], device: Any, programs: Programs) -> None:
        group, job, schedule = self.group, self.job, self.group.trainer.schedule
        numbers = [run.number for run in batch]
        padded = batch + batch[-1:] * (group.width - len(batch))
        hyper = self.on_device(tuple(id(run.settings) for run in padded), device)
        state = saving.restored(
            job.checkpoints, [run.number for run in padded], group.state, device
        )
        if state is None:
            state = programs.init(np.array([run.seed for run in padded], np.uint32), hyper)
        done, evaluated = _first(state.round), _first(state.evaluations)
        self.errands.put(partial(job.progress, schedule.env_steps(done) * len(batch), True))

        save_at = time.perf_counter() + job.checkpoint_every
        while done < schedule.rounds:
            before, started = done, time.perf_counter()
            until = np.full(group.width, min(done + self.chunk, schedule.rounds), np.int32)
            state = programs.advance(state, hyper, until)
            done, now = _first(state.round), time.perf_counter()
            self.chunk = int((done - before) * min(CHUNK_SECONDS / (now - started), 50)) + 1

            steps = schedule.env_steps(done) - schedule.env_steps(before)
            self.errands.put(partial(job.progress, steps * len(batch)))
            if job.callback and (count := _first(state.evaluations)) > evaluated:
                curves = np.array(state.record.curve)[: len(batch), evaluated:count]
                table = curve_table(numbers, schedule.eval_steps[evaluated:count], curves)
                self.errands.put(partial(job.callback, table))
                evaluated = count

            stopping = self.stop.is_set() and done < schedule.rounds
            quick = nbytes(state) * group.workers < QUICK_BYTES
            if done < schedule.rounds and (quick if stopping else now > save_at):
                job.checkpoints.save(numbers, done, jax.device_get(saving.named(state)))
                cost = time.perf_counter() - now
                save_at = now + cost + max(job.checkpoint_every, cost / CHECKPOINT_SHARE)
            if stopping:
                return
        self.finished.append((numbers, jax.device_get(programs.finish(state, hyper))._asdict()))


def _first(counter: jax.Array) -> int:
    return int(np.array(counter)[0])


def _retire(worker: Any, running: set[Any]) -> None:
    running.discard(worker)
    worker.result()  # raises what the worker raised
