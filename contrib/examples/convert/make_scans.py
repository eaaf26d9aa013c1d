"""Write 20 grey images to ./scans. One is cut short, and one has an awkward name."""

from pathlib import Path

WIDTH, HEIGHT = 64, 48
folder = Path(__file__).with_name("scans")
folder.mkdir(exist_ok=True)
names = [*(f"sheet-{number:02}" for number in range(19)), "Q3 team's $5 (v2)"]
for number, name in enumerate(names):
    pixels = bytes((x * y + number) % 256 for y in range(HEIGHT) for x in range(WIDTH))
    if name == "sheet-13":
        pixels = pixels[:1000]
    (folder / f"{name}.pgm").write_bytes(b"P5\n%d %d\n255\n" % (WIDTH, HEIGHT) + pixels)
