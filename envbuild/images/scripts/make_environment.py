"""Makes /envbuild: a virtual environment that also sees the packages of the Python that runs this."""

from __future__ import annotations

import os
import site
import sys
import sysconfig

from install_wheels import PREFIX, SHEBANG, SITE, VERSION  # type: ignore[import-not-found]


def write(path: str, text: str, mode: int = 0o644) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w", encoding="utf-8") as stream:
        stream.write(text)
    os.chmod(path, mode)


def python_commands() -> dict[str, str]:
    """The base's commands (pip, torchrun) that start the base's Python, and so would not see our packages."""
    interpreter = os.path.realpath(sys.executable)
    found = {}
    for folder in filter(os.path.isdir, (os.path.dirname(sys.executable), sysconfig.get_path("scripts"))):
        for name in sorted(os.listdir(folder)):
            path = os.path.join(folder, name)
            if os.path.isfile(path) and os.access(path, os.X_OK):
                with open(path, "rb") as stream:
                    head = stream.read(1024).decode(errors="replace")
                runs_on = head[2:].split()[0] if head.startswith("#!") and head[2:].split() else ""
                is_entry_point = "sys.exit(" in head and "import" in head and os.path.getsize(path) < 1024
                if os.path.realpath(runs_on) == interpreter and is_entry_point:
                    found[name] = head.partition("\n")[2]
    return found


def main() -> None:
    os.umask(0o022)
    if sys.prefix == PREFIX:
        sys.exit(f"the base's Python already lives in {PREFIX}; start from that image's own base")
    for name, body in python_commands().items():
        write(f"{PREFIX}/bin/{name}", f"{SHEBANG}\n{body}", 0o755)
    interpreter = os.path.realpath(sys.executable)
    settings = f"home = {os.path.dirname(interpreter)}\ninclude-system-site-packages = false\n"
    write(f"{PREFIX}/pyvenv.cfg", settings + "version = {}.{}.{}\n".format(*sys.version_info))
    # --system-site-packages would not see a base whose Python is itself a virtual environment.
    folders = [folder for folder in site.getsitepackages() if os.path.isdir(folder)]
    write(f"{SITE}/zz-envbuild-base.pth", "".join(f"import site; site.addsitedir({f!r})\n" for f in folders))
    # A login shell resets PATH.
    write("/etc/profile.d/zz-envbuild.sh", f'export PATH="{PREFIX}/bin:${{PATH#{PREFIX}/bin:}}"\n')
    os.makedirs(f"{PREFIX}/bin", exist_ok=True)
    for name in ("python", "python3", VERSION):
        os.symlink(interpreter, f"{PREFIX}/bin/{name}")
    os.symlink("lib", f"{PREFIX}/lib64")


if __name__ == "__main__":
    main()
