"""Convert an 8-bit PGM image, and describe it in output.json: to_png.py SCAN TARGET."""

import json
import struct
import sys
import zlib
from pathlib import Path


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


scan, target = map(Path, sys.argv[1:])
_, size, _, pixels = scan.read_bytes().split(b"\n", 3)
width, height = map(int, size.split())
if len(pixels) != width * height:
    sys.exit(f"{scan} is cut short")
rows = b"".join(b"\0" + pixels[at : at + width] for at in range(0, len(pixels), width))
target.write_bytes(
    b"\x89PNG\r\n\x1a\n"
    + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    + chunk(b"IDAT", zlib.compress(rows))
    + chunk(b"IEND", b"")
)
description = {"scan": scan.name, "png": target.name, "width": width, "height": height}
target.with_name("output.json").write_text(json.dumps(description))
