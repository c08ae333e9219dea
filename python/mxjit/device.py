"""Devices, and which of them serves an array."""

import abc
import ctypes
import dataclasses
import os
import threading
from typing import Literal

from . import _c
from .arrays import CPU, Place
from .plan import HostPlan, Plan, TwoPathPlan
from .problem import Problem

FilePath = str | os.PathLike[str]

_BACKENDS = _c.enum("auto cuda hip sim offline")


@dataclasses.dataclass(frozen=True)
class DeviceInfo:
    name: str
    target: str
    compute_units: int
    compiled: int
    """Kernels that this device has had to compile so far."""


class Planner(abc.ABC):
    """What a `Device` and the `Host` have in common."""

    place = CPU

    def __init__(self) -> None:
        self._plans: dict[tuple[Problem, str | None], Plan] = {}

    def plan(self, problem: Problem, schedule: str | None = None) -> Plan:
        """May compile, the first time. Plans live as long as the device, as graphs need them to."""
        key = problem, schedule
        if key not in self._plans and problem.fp8_above:
            paths = [self.plan(path, schedule) for path in problem.paths()]
            self._plans.setdefault(key, TwoPathPlan(problem, paths[0], paths[-1]))
        return self._plans.get(key) or self._plans.setdefault(key, self._make_plan(*key))

    @abc.abstractmethod
    def _make_plan(self, problem: Problem, schedule: str | None) -> Plan: ...

    @abc.abstractmethod
    def synchronize(self, stream: int = 0) -> None: ...


class Host(Planner):
    """The CPU, on which plans compute the fp64 reference."""

    def _make_plan(self, problem: Problem, schedule: str | None) -> Plan:
        return HostPlan(problem)

    def synchronize(self, stream: int = 0) -> None:
        """Its launches have ended when they return."""


class Device(Planner):
    """A GPU or the simulator. The options are those of `mxjit_device_options`.

    The simulator runs a target's kernels on arrays in host memory.
    """

    def __init__(
        self,
        backend: Literal["auto", "cuda", "hip", "sim"] = "auto",
        ordinal: int = 0,
        *,
        target: str | None = None,
        cache_dir: FilePath | None = None,
        records: FilePath | None = None,
        pack: FilePath | None = None,
        manifest: FilePath | None = None,
        cache_limit: int = 0,
        compute_units: int = 0,
        jit: bool = True,
        cache: bool = True,
        log: bool = False,
        check_kernels: bool = False,
    ) -> None:
        super().__init__()
        options = _c.DeviceOptions(
            backend=_c.choose("the backend", backend, _BACKENDS),
            ordinal=ordinal,
            target=target,
            cache_dir=cache_dir,
            records=records,
            pack=pack,
            manifest=manifest,
            cache_limit=cache_limit,
            compute_units=compute_units,
            flags=_c.flags(not jit, not cache, log, check_kernels, backend == "sim"),
        )
        self.handle = _c.Handle("device_open", "device_close", options)
        found = _c.name_of(self._describe().backend, _BACKENDS)
        self.place = (found, ordinal) if found in ("cuda", "hip") else CPU

    def _describe(self) -> _c.Struct:
        info = _c.DeviceInfo()
        _c.call("device_describe", self.handle, info)
        return info

    @property
    def info(self) -> DeviceInfo:
        info = self._describe()
        return DeviceInfo(
            info.name.decode(), info.target.decode(), info.compute_units, info.compiled
        )

    def _make_plan(self, problem: Problem, schedule: str | None) -> Plan:
        options = _c.PlanOptions(schedule=schedule)
        handle = _c.Handle("plan_create", "plan_destroy", self.handle, problem.to_c(), options)
        return Plan(problem, self.place, handle)

    def synchronize(self, stream: int = 0) -> None:
        _c.call("synchronize", self.handle, ctypes.c_void_p(stream))


_defaults: dict[Place, Planner] = {CPU: Host()}
_opening = threading.Lock()


def device_at(place: Place) -> Planner:
    """What serves arrays in this place. A GPU is opened when it is first asked for."""
    if place not in _defaults:
        with _opening:
            if place not in _defaults:
                _defaults[place] = Device("hip" if place[0] == "hip" else "cuda", place[1])
    return _defaults[place]


def first_gpu() -> Device:
    """The device that serves its arrays, if there is one yet, and otherwise a new one."""
    serving = _defaults.get(("cuda", 0)) or _defaults.get(("hip", 0))
    return serving if isinstance(serving, Device) else Device()


def set_device(device: Planner) -> None:
    """From now on, and in every thread, this device serves the arrays in its place."""
    _defaults[device.place] = device
