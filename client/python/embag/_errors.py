"""One exception for each status that a caller may want to tell apart."""

import grpc


class Error(Exception):
    """A failed call. `str(error)` is the server's message, or the client's if nothing was sent."""

    code: grpc.StatusCode = grpc.StatusCode.INTERNAL


class InvalidArgumentError(Error, ValueError):
    """An argument is invalid, or does not fit the table."""

    code = grpc.StatusCode.INVALID_ARGUMENT


class OutOfRangeError(Error, IndexError):
    """An id, key or index is not in the table."""

    code = grpc.StatusCode.OUT_OF_RANGE


class NotFoundError(Error, LookupError):
    """No such model, table or past version."""

    code = grpc.StatusCode.NOT_FOUND


class FailedPreconditionError(Error):
    """The table, server or client cannot take this call, such as a Gather on a keyed table."""

    code = grpc.StatusCode.FAILED_PRECONDITION


class ResourceExhaustedError(Error):
    """The call exceeds a limit, or the server has no room for an update. Do not retry as is."""

    code = grpc.StatusCode.RESOURCE_EXHAUSTED


class UnavailableError(Error, ConnectionError):
    """No server could answer, even after retries. An update may still have been applied."""

    code = grpc.StatusCode.UNAVAILABLE


class DeadlineExceededError(Error, TimeoutError):
    """The timeout passed. An update may still have been applied."""

    code = grpc.StatusCode.DEADLINE_EXCEEDED


class AbortedError(Error):
    """The version's revision is not `if_revision`, so nothing was changed."""

    code = grpc.StatusCode.ABORTED


class UnauthenticatedError(Error, PermissionError):
    """The token is missing or wrong."""

    code = grpc.StatusCode.UNAUTHENTICATED


class PermissionDeniedError(Error, PermissionError):
    """The server does not allow this call with this token."""

    code = grpc.StatusCode.PERMISSION_DENIED


class UnimplementedError(Error, NotImplementedError):
    """The server, or a remote layer, does not support this operation."""

    code = grpc.StatusCode.UNIMPLEMENTED


_KIND_OF_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def from_status(code: grpc.StatusCode, message: str | None) -> Error:
    error = _KIND_OF_CODE.get(code, Error)(message or code.name)
    error.code = code
    return error
