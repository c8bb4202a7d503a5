"""Failures that are not the fault of a call's arguments."""


class DeviceError(RuntimeError):
    """A device is missing, or its driver refused a request."""


class CompileError(DeviceError):
    """A kernel's source did not build."""


class IsaacWarning(UserWarning):
    """Work goes on, but more slowly than it could."""
