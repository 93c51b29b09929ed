"""`loopwright`, and `python -m loopwright`."""

import sys


def run() -> None:
    try:
        from loopwright.cli.main import main
    except KeyboardInterrupt:  # Ctrl-C while the commands are still loading
        sys.exit(130)
    main()


if __name__ == "__main__":
    run()
