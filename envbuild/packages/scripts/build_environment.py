"""Makes a virtual environment for build tools, which also sees the packages of the Python that runs this.

usage: build_environment.py FOLDER
"""

import os
import site
import sys
import sysconfig
import venv


def main(folder: str) -> None:
    venv.create(folder, symlinks=True)
    # --system-site-packages would not see a base whose Python is itself a virtual environment.
    sites = filter(os.path.isdir, site.getsitepackages())
    with open(f"{folder}/lib/python{sysconfig.get_python_version()}/site-packages/zz-base.pth", "w") as stream:
        stream.writelines(f"import site; site.addsitedir({path!r})\n" for path in sites)


if __name__ == "__main__":
    main(sys.argv[1])
