"""Unpacks wheels under ROOT/envbuild so that equal wheels give equal bytes, times included.

usage: install_wheels.py ROOT FOLDER [SHA256:FILE ...]

It needs only the image's own Python, so it works on every architecture and imports none of what it installs.
"""

from __future__ import annotations

import configparser
import csv
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

PREFIX = "/envbuild"
VERSION = "python{}.{}".format(*sys.version_info)
SITE = f"{PREFIX}/lib/{VERSION}/site-packages"
SCHEME = {
    "purelib": SITE,
    "platlib": SITE,
    "scripts": f"{PREFIX}/bin",
    "data": PREFIX,
    "headers": f"{PREFIX}/include/site/{VERSION}",
}
FIXED_TIME = 315532800
SHEBANG = f"#!{PREFIX}/bin/python"
WORKERS = min(8, os.cpu_count() or 1)
# Bytecode depends on what its process compiled before, so the batches must not depend on the machine.
BATCH = 400
COMPILER = """
import gc, py_compile, sys
gc.disable()
for path in sys.stdin.read().split("\\0"):
    try:
        py_compile.compile(sys.argv[1] + path, dfile=path, doraise=True,
                           invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    except py_compile.PyCompileError:
        pass
"""


def verify(path: str, expected: str) -> None:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        for chunk in iter(lambda: stream.read(1 << 20), b""):
            digest.update(chunk)
    if digest.hexdigest() != expected:
        sys.exit(f"{os.path.basename(path)} has SHA-256 {digest.hexdigest()}, and the lock says {expected}")


def destination(name: str) -> str:
    top, _, rest = name.partition("/")
    folder = SITE
    if top.endswith(".data") and rest.partition("/")[0] in SCHEME:
        kind, _, name = rest.partition("/")
        folder = SCHEME[kind]
    path = os.path.normpath(os.path.join(folder, name))
    if not path.startswith(PREFIX + "/"):
        sys.exit(f"a wheel holds the path {name}, which leads out of {PREFIX}")
    return path


@functools.lru_cache(maxsize=None)
def make_folder(path: str) -> None:
    os.makedirs(path, exist_ok=True)


def extract(wheel: zipfile.ZipFile, entry: zipfile.ZipInfo, root: str) -> str:
    path = destination(entry.filename)
    is_script = os.path.dirname(path) == SCHEME["scripts"]
    make_folder(os.path.dirname(root + path))
    with wheel.open(entry) as source, open(root + path, "wb") as target:
        if is_script:
            first = source.readline(4096)
            target.write(SHEBANG.encode() + b"\n" if first.startswith(b"#!python") else first)
        shutil.copyfileobj(source, target, 1 << 20)
    if is_script or entry.external_attr >> 16 & 0o111:
        os.chmod(root + path, 0o755)
    if path.endswith(".py"):
        # Bytecode holds its source's time.
        os.utime(root + path, (FIXED_TIME, FIXED_TIME))
    return path


def write_commands(root: str, info: str) -> list[str]:
    parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    parser.read(f"{root}{info}/entry_points.txt", encoding="utf-8")
    written = []
    for section in filter(parser.has_section, ("console_scripts", "gui_scripts")):
        for name, target in parser.items(section):
            module, _, function = (part.strip() for part in target.partition("[")[0].partition(":"))
            written.append(f"{SCHEME['scripts']}/{os.path.basename(name)}")
            os.makedirs(root + SCHEME["scripts"], exist_ok=True)
            with open(root + written[-1], "w", encoding="utf-8") as script:
                script.write(f"{SHEBANG}\nimport sys\nfrom {module} import {function.partition('.')[0]}\n")
                script.write(f"if __name__ == '__main__':\n    sys.exit({function}())\n")
            os.chmod(root + written[-1], 0o755)
    return written


def install(path: str, root: str, pool: ThreadPoolExecutor) -> list[str]:
    with zipfile.ZipFile(path) as wheel:
        entries = sorted((entry for entry in wheel.infolist() if not entry.is_dir()), key=lambda one: -one.file_size)
        large = [pool.submit(extract, wheel, entry, root) for entry in entries if entry.file_size > 1 << 20]
        installed = [extract(wheel, entry, root) for entry in entries[len(large) :]]
        installed += [future.result() for future in large]
    tops = (entry.filename.partition("/")[0] for entry in entries)
    info = f"{SITE}/{next(top for top in tops if top.endswith('.dist-info'))}"
    commands = write_commands(root, info)
    with open(f"{root}{info}/RECORD", "r+", newline="", encoding="utf-8") as record:
        rows = [[os.path.relpath(destination(row[0]), SITE), *row[1:]] for row in csv.reader(record) if row]
        record.seek(0)
        record.truncate()
        csv.writer(record).writerows(rows + [[os.path.relpath(command, SITE), "", ""] for command in commands])
    return installed


def compile_batch(paths: list[str], root: str) -> None:
    env = {"PYTHONHASHSEED": "0", "LC_ALL": "C.UTF-8", "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    command = [sys.executable, "-BS", "-Wignore", "-c", COMPILER, root]
    subprocess.run(command, input="\0".join(paths).encode(), env=env, cwd="/", check=True)


def compile_all(sources: list[str], root: str, pool: ThreadPoolExecutor) -> None:
    batches = [sources[start : start + BATCH] for start in range(0, len(sources), BATCH)]
    list(pool.map(lambda batch: compile_batch(batch, root), batches))


def fix_times(top: str) -> None:
    for folder, _, names in os.walk(top):
        for path in (*(os.path.join(folder, name) for name in names), folder):
            os.utime(path, (FIXED_TIME, FIXED_TIME), follow_symlinks=False)


def main(root: str, folder: str, *wheels: str) -> None:
    os.umask(0o022)
    root = root.rstrip("/")
    installed: list[str] = []
    with ThreadPoolExecutor(WORKERS) as pool:
        for sha256, _, name in (wheel.partition(":") for wheel in wheels):
            verified = pool.submit(verify, os.path.join(folder, name), sha256)
            try:
                installed += install(os.path.join(folder, name), root, pool)
            finally:
                verified.result()
        sources = sorted({path for path in installed if path.endswith(".py") and path.startswith(SITE)})
        compile_all(sources, root, pool)
    fix_times(root + PREFIX)


if __name__ == "__main__":
    main(*sys.argv[1:])
