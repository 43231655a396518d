"""The exceptions into which the binding turns the core's."""

import os

BAD_INPUT, STOPPED_WITH_CHECKPOINT = 2, 75


class Stopped(SystemExit):
    """The run has saved and stopped, on a signal or before the time limit.

    All ranks raise it at once. Uncaught, it ends the program with status 75.
    """


class JobError(RuntimeError):
    """The run cannot go on. All ranks raise it at once, and yoke has printed the cause.

    For bad input it is also a ValueError. Uncaught, it ends the program with `status`.
    """

    status = 1


class InputError(JobError, ValueError):
    status = BAD_INPUT


class CommunicationError(RuntimeError):
    """A collective has failed, most likely because another rank has."""


def for_stop(cause: bytes, status: int) -> BaseException:
    if status in (0, STOPPED_WITH_CHECKPOINT):
        return Stopped(status)
    message = os.fsdecode(cause) or "another rank has printed the cause"
    return InputError(message) if status == BAD_INPUT else JobError(message)


def for_communication(cause: bytes, _status: int) -> BaseException:
    return CommunicationError(os.fsdecode(cause))
