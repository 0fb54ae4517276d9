"""What the commands share."""

import subprocess
import sys

import pytest

LOSE_A_SIGNAL = """
import signal, time
from jaxdqn import cli

class Finaliser:
    def __del__(self):
        signal.raise_signal(signal.{name})

def main(argv):
    Finaliser()
    for _ in range(1000):
        time.sleep(0.01)

cli.execute(main)
"""


@pytest.mark.parametrize("name, status", [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_that_lands_in_a_finaliser_still_stops_the_command(name, status):
    code = LOSE_A_SIGNAL.format(name=name)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (status, "Stopped.")
