"""Unpacks wheels under ROOT/envbuild so that equal wheels give equal bytes, times included.

usage: install_wheels.py [--no-bytecode] ROOT FOLDER [SHA256:FILE ...]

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
from typing import BinaryIO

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
import gc, importlib.util, py_compile, sys
gc.disable()
for path in sys.stdin.read().split("\\0"):
    compiled = importlib.util.cache_from_source(path)
    try:
        py_compile.compile(sys.argv[1] + path, sys.argv[2] + compiled, path, doraise=True,
                           invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
        print(compiled, end="\\0")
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
    # lib64 is a link, which COPY cannot write through.
    return path.replace("/lib64/", "/lib/", 1) if path.startswith(PREFIX + "/lib64/") else path


@functools.lru_cache(maxsize=None)
def make_folder(path: str) -> None:
    os.makedirs(path, exist_ok=True)


def create(path: str) -> BinaryIO:
    """What is there already is replaced, and never written through: it may be a link to one of the base's files."""
    make_folder(os.path.dirname(path))
    try:
        return open(path, "xb")
    except FileExistsError:
        os.unlink(path)
        return open(path, "wb")


def extract(wheel: zipfile.ZipFile, entry: zipfile.ZipInfo, root: str) -> str:
    path = destination(entry.filename)
    is_script = os.path.dirname(path) == SCHEME["scripts"]
    with wheel.open(entry) as source, create(root + path) as target:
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
            with create(root + written[-1]) as script:
                script.write(f"{SHEBANG}\nimport sys\nfrom {module} import {function.partition('.')[0]}\n".encode())
                script.write(f"if __name__ == '__main__':\n    sys.exit({function}())\n".encode())
            os.chmod(root + written[-1], 0o755)
    return written


def rewrite_record(path: str, sizes: dict[str, int], commands: list[str]) -> None:
    """With the places that the files went to, and with no hash for one that the wheel's maker changed or removed."""
    with open(path, "r+", newline="", encoding="utf-8") as record:
        rows = [(destination(row[0]), row[1:]) for row in csv.reader(record) if row]
        record.seek(0)
        record.truncate()
        writer = csv.writer(record)
        for file, claim in rows + [(command, []) for command in commands]:
            holds = claim[1:] == [str(sizes.get(file))]
            name = file[len(SITE) + 1 :] if file.startswith(SITE + "/") else os.path.relpath(file, SITE)
            writer.writerow([name, *(claim if holds else ["", ""])])


def install(path: str, root: str, pool: ThreadPoolExecutor) -> list[str]:
    with zipfile.ZipFile(path) as wheel:
        entries = sorted((entry for entry in wheel.infolist() if not entry.is_dir()), key=lambda one: -one.file_size)
        large = [pool.submit(extract, wheel, entry, root) for entry in entries if entry.file_size > 1 << 20]
        small = [extract(wheel, entry, root) for entry in entries[len(large) :]]
        installed = [future.result() for future in large] + small
    tops = (entry.filename.partition("/")[0] for entry in entries)
    info = f"{SITE}/{next(top for top in tops if top.endswith('.dist-info'))}"
    sizes = {file: entries[index].file_size for index, file in enumerate(installed)}
    commands = write_commands(root, info)
    rewrite_record(f"{root}{info}/RECORD", sizes, commands)
    return installed + commands


def compile_all(paths: list[str], root: str, target: str) -> list[str]:
    """Compiles the modules among these files of `root`, to the same places under `target`. Returns what it wrote."""
    sources = sorted({path for path in paths if path.endswith(".py") and path.startswith(SITE)})
    batches = ["\0".join(sources[start : start + BATCH]).encode() for start in range(0, len(sources), BATCH)]
    env = {"PYTHONHASHSEED": "0", "LC_ALL": "C.UTF-8", "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    command = [sys.executable, "-BS", "-Wignore", "-c", COMPILER, root, target]
    with ThreadPoolExecutor(WORKERS) as pool:
        lists = pool.map(lambda batch: subprocess.check_output(command, input=batch, env=env, cwd="/"), batches)
    return b"".join(lists).decode().split("\0")[:-1]


def fix_times(root: str, paths: list[str]) -> None:
    """Of these files and their folders alone: to touch an earlier layer's file would copy it into this one."""
    level = set(paths)
    done = {"/"}
    while level:
        for path in level:
            os.utime(root + path, (FIXED_TIME, FIXED_TIME), follow_symlinks=False)
        done |= level
        level = set(map(os.path.dirname, level)) - done


def main(root: str, folder: str, *wheels: str, bytecode: bool) -> None:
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
    if bytecode:
        installed += compile_all(installed, root, root)
    fix_times(root, installed)


if __name__ == "__main__":
    main(*(word for word in sys.argv[1:] if word != "--no-bytecode"), bytecode="--no-bytecode" not in sys.argv)
