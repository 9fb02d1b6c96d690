"""The input of the `compile` check."""

import subprocess
import sys


def test_choosing_the_kernels_size_leaves_a_programs_seeded_random_numbers_alone():
    program = "import random; random.seed(0); {}; print(random.getrandbits(64))"
    without, with_checks = (
        subprocess.check_output([sys.executable, "-c", program.format(statement)])
        for statement in ("pass", "import envbuild.checks.kinds")
    )
    assert with_checks == without
