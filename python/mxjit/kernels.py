"""Getting kernels ready ahead of time: tuning them, and packing them to ship."""

import ctypes
import dataclasses
from collections.abc import Callable, Iterable

from . import _c
from .device import Device, FilePath, first_gpu
from .problem import Problem

_EVENTS = _c.enum("working known decided hurried rejected")


@dataclasses.dataclass(frozen=True)
class TuneProgress:
    """`mxjit_tune_progress`."""

    event: str
    done: int
    total: int
    problem: str
    min_m: int
    max_m: int
    note: str
    microseconds: float
    default_microseconds: float


def _read_progress(address: int) -> TuneProgress:
    struct = _c.TuneProgress.from_address(address)
    values = {field.name: getattr(struct, field.name) for field in dataclasses.fields(TuneProgress)}
    values["event"] = _c.name_of(struct.event, _EVENTS)
    values.update({name: (values[name] or b"").decode() for name in ("problem", "note")})
    return TuneProgress(**values)


def tune(
    problems: Iterable[Problem],
    device: Device | None = None,
    *,
    seconds: float = 0,
    candidates: int = 0,
    again: bool = False,
    schedule: str | None = None,
    observer: Callable[[TuneProgress], object] | None = None,
) -> list[TuneProgress]:
    """Times kernels on a GPU, by default the first, and adds the winners to its records.

    Gives the races that it decided. Plans that exist already keep their kernels, so tune first.
    An exception from the observer stops the tuning, and is raised here.
    """
    decided: list[TuneProgress] = []
    raised: list[BaseException] = []

    def observe(_context: int, address: int) -> bool:
        try:
            progress = _read_progress(address)
            if progress.event in ("decided", "hurried"):
                decided.append(progress)
            if observer:
                observer(progress)
        except BaseException as exception:  # it cannot unwind through C
            raised.append(exception)
        return bool(raised)

    structs = [path.to_c() for problem in problems for path in problem.paths()]
    options = _c.TuneOptions(
        schedule=schedule,
        seconds=float(seconds),
        candidates=candidates,
        flags=_c.flags(again),
        observer=_c.Observer(observe),
    )
    listed = (_c.Problem * len(structs))(*structs)
    device = device or first_gpu()  # another that is open would not read the new records
    _c.call("tune", device.handle, listed, ctypes.c_size_t(len(structs)), options)
    if raised:
        raise raised[0]
    return decided


def pack(
    problems: Iterable[Problem],
    targets: str | Iterable[str],
    path: FilePath,
    *,
    records: FilePath | None = None,
    schedule: str | None = None,
    with_ir: bool = False,
) -> None:
    """Compiles into one file, for `Device(pack=path)` or $MXJIT_PACK. It needs no GPU."""
    manifest = _c.Handle("manifest_create", "manifest_destroy")
    for one in (part for problem in problems for part in problem.paths()):
        _c.call("manifest_add", manifest, one.to_c(), _c.PlanOptions(schedule=schedule))
    names = [_c.text(name) for name in ([targets] if isinstance(targets, str) else targets)]
    listed = (ctypes.c_char_p * (len(names) + 1))(*names)
    options = _c.PackOptions(targets=listed, records=records, flags=_c.flags(with_ir))
    built = _c.Handle("pack_build", "pack_close", manifest, options)
    _c.call("pack_write", built, _c.text(path))
