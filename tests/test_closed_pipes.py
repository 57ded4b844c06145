"""Every command ends quietly when its reader has gone, as after `| head`."""

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        "train train -o - -q",
        "train train -o /dev/null --json -q",
        "split train -o - -q",
        "evaluate model test -q",
        "inspect model",
        "export model --format liblinear --number-labels -o -",
        "tune train -o /dev/null -q",
    ],
)
def test_every_command_ends_quietly_on_a_closed_pipe(spawn, pets, words):
    process = spawn(*words.split(), cwd=pets)
    process.stdout.close()
    assert not [line for line in process.stderr if not line.startswith(b"compiling")]
