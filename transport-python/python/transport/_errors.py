"""The exceptions that NumPy and Python have no equal of."""


class TransportError(RuntimeError):
    """A call has failed for another reason than its arguments."""


class MismatchError(TransportError):
    """The ranks made different collective calls. Nothing has changed."""


class RemoteError(TransportError):
    """A handler has raised an exception, or another rank has refused its part of a call."""


class PeerFailedError(TransportError):
    """A rank has died or cannot be reached. The world has ended."""


class WaitTimeoutError(TransportError, TimeoutError):
    """A wait has outlasted TRANSPORT_TIMEOUT. The world has ended."""
