"""Compiles each batch of sources in IN to one of bytecode in OUT: compile_batches.py IN OUT MAGIC OPTIMIZE TIME

A batch is a marshalled list: of (path, is deflated, source) in IN, of (path, CRC-32, size, deflated .pyc) in OUT.
"""

import gc
import marshal
import os
import sys
import zlib

_PORTABLE_MARSHAL = 2
_RAW_DEFLATE = -15
_MOST_WORKERS = 32


def compile_batch(source_file: str, target_file: str, magic: bytes, optimize: int, time: int) -> None:
    with open(source_file, "rb") as stream:
        sources = marshal.loads(stream.read())
    compiled = []
    for path, is_deflated, source in sources:
        try:
            source = zlib.decompress(source, _RAW_DEFLATE) if is_deflated else source
            code = compile(source, path.decode(), "exec", dont_inherit=True, optimize=optimize)
            body = marshal.dumps(code)
        except (SyntaxError, ValueError, RecursionError, MemoryError, zlib.error):
            # pip passes over templates and Python 2 files too. Damage is reported when the layer is written.
            continue
        data = magic + bytes(4) + time.to_bytes(4, "little") + len(source).to_bytes(4, "little") + body
        deflater = zlib.compressobj(1, wbits=_RAW_DEFLATE)
        compiled.append((path, zlib.crc32(data), len(data), deflater.compress(data) + deflater.flush()))
    with open(target_file, "wb") as stream:
        stream.write(marshal.dumps(compiled, _PORTABLE_MARSHAL))


def wait_for_one() -> None:
    if status := os.wait()[1]:
        sys.exit(f"the compiler ended with wait status {status}")


def main(sources: str, targets: str, magic: str, optimize: str, time: str) -> None:
    gc.disable()
    os.makedirs(targets)
    workers, running = min(_MOST_WORKERS, len(os.sched_getaffinity(0))), 0
    for name in sorted(os.listdir(sources), key=lambda name: -os.path.getsize(f"{sources}/{name}")):
        if running == workers:
            wait_for_one()
            running -= 1
        # Bytecode depends on what its process has compiled before, so each batch gets a new one.
        if os.fork() == 0:
            compile_batch(f"{sources}/{name}", f"{targets}/{name}", bytes.fromhex(magic), int(optimize), int(time))
            os._exit(0)
        running += 1
    for _ in range(running):
        wait_for_one()


if __name__ == "__main__":
    main(*sys.argv[1:])
