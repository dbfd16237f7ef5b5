"""Runs a process under caps on memory and time, to show that a refusal is cheap.

Memory is the process's own data. Mapped files and libraries do not count. Time is CPU time, so a
busy machine fails no test, and the limit on the clock only ends a process that is blocked.
"""

import sys

import command

MEGABYTES = 256
SECONDS = 4


def caps(megabytes=MEGABYTES, seconds=SECONDS, stack_kilobytes=None):
    """Options for the functions of `command`."""
    limits = [f"--data={megabytes << 20}", f"--cpu={seconds}", "--core=0"]
    limits += [f"--stack={stack_kilobytes << 10}"] if stack_kilobytes else []
    return {"through": ["prlimit", *limits], "timeout": 300}


def refusal(*args, **limits):
    """The message of an hlow command that is refused, and not merely because it met the cap."""
    message = command.refusal(*args, **caps(**limits))
    assert "out of memory" not in message, message
    return message


def python(script, *args, **limits):
    """The standard output of a script that succeeds. Loading the plugin needs a larger cap."""
    done = command.run(sys.executable, "-c", script, *args, **caps(**limits))
    assert done.returncode == 0, done.stderr
    return done.stdout
