"""`lookonce doctor`."""

from dataclasses import asdict

import typer

from lookonce_cli.console import print_json
from lookonce_cli.options import JsonOption


def command(as_json: JsonOption = False) -> None:
    """Check this machine, and say how to mend what fails."""
    from lookonce_benchmarks.machine import describe_machine
    from lookonce_cli.workflows.doctor import diagnose

    checks = diagnose()
    healthy = all(check.status != "failed" for check in checks)
    if as_json:
        print_json({"ok": healthy, "machine": describe_machine(), "checks": [asdict(check) for check in checks]})
    else:
        # Not a table, which would break a command across lines where it cannot be copied.
        for check in checks:
            print(f"{check.status:<8} {check.name:<14} {check.found}")
            if check.fix:
                print(f"{'':<23} {check.fix}")
    if not healthy:
        raise typer.Exit(1)
