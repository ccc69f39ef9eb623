"""The first thing that the `contrada` command runs.

It lies outside the package, as importing any of that takes long enough for a signal to come.
"""

import signal
import sys


def start() -> None:
    try:
        if sys.argv[1:2] in (["broker"], ["up"]):
            if sys.platform == "win32":
                sys.exit("error: this needs Linux or macOS. On Windows, use contrada.embedded")
            # SIGHUP would kill us. Blocked, it waits until the service can reload.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        from contrada.cli.main import main
    except KeyboardInterrupt:
        sys.exit(130)
    main()
