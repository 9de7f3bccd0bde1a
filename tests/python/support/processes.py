"""Other programs, run to their end."""

import os
import subprocess
import sys


def run(*command, cwd=None, timeout=None, **environment):
    """With these variables added to the environment. The caller judges the exit status."""
    return subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        check=False,
    )


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)
