"""Print a file's size after compression: compress.py CODEC LEVEL FILE."""

import importlib
import sys
from pathlib import Path

codec, level, file = sys.argv[1:]
setting = {"preset" if codec == "lzma" else "compresslevel": int(level)}
packed = importlib.import_module(codec).compress(Path(file).read_bytes(), **setting)
print(f"size={len(packed)}")
