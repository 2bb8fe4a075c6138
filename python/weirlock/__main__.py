"""The `weirlock` command."""

import signal
import sys

from weirlock import _native


def report_routes(app: str, is_factory: bool, as_json: bool) -> int:
    """Run `weirlock routes`. Only this command needs Starlette, which is slow to import."""
    from weirlock import _route_report

    return _route_report.report_routes(app, is_factory, as_json)


def main() -> int:
    # Python would hold back Ctrl-C until the native call has returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(sys.argv, report_routes)


if __name__ == "__main__":
    sys.exit(main())
