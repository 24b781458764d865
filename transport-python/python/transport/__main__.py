"""The `transport` command."""

import signal
import sys

from transport import _native


def main() -> int:
    """Runs the command, which treats signals as a native program does."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # By its path, since `-m` would look in the user's directory first.
    return _native.main([sys.executable, __file__], sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
