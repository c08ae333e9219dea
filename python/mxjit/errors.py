"""An exception for each status of the C library. Its message names the cause."""


class Error(Exception):
    """The base of them all."""


class InvalidArgumentError(Error, ValueError):
    """The call breaks a stated rule."""


class UnsupportedError(Error):
    """A sound request that this device or release cannot serve."""


class NoDeviceError(Error):
    """There is no such GPU, or no driver for it."""


class NoKernelError(Error):
    """The kernel is not stored, and compiling is impossible or forbidden."""


class BadScheduleError(Error):
    """A Lua schedule failed, or chose what cannot be built."""


class CompileError(Error):
    """LLVM or the assembler failed."""


class DeviceError(Error):
    """The driver failed, or a kernel faulted."""


class BadFileError(Error):
    """A file is missing, damaged or not what it should be."""


class OutOfMemoryError(Error, MemoryError):
    """On the host or on the device."""


class WrongResultError(Error):
    """A result is further from the reference than the numeric contract allows."""


BY_STATUS: dict[int, type[Error]] = {
    1: InvalidArgumentError,
    2: UnsupportedError,
    3: NoDeviceError,
    4: NoKernelError,
    5: BadScheduleError,
    6: CompileError,
    7: DeviceError,
    8: BadFileError,
    9: OutOfMemoryError,
    10: WrongResultError,
}
