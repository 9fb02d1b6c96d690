"""Starts one module of the probes, which lie in a package beside this file: launch.py MODULE [ARGUMENT ...]"""

import runpy
import sys

if __name__ == "__main__":
    del sys.argv[0]
    runpy.run_module(f"envbuild_probes.{sys.argv[0]}", run_name="__main__", alter_sys=True)
