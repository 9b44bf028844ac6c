"""Run the tutorial's code in docs/images, where it saves its pictures, and cut the README's from them."""

import re
from contextlib import chdir
from pathlib import Path

import matplotlib
from PIL import Image

DOCS = Path(__file__).resolve().parents[1]

matplotlib.use("agg")
text = (DOCS / "tutorial.md").read_text(encoding="utf-8")
with chdir(DOCS / "images"):
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
    for name in re.findall(r"\(images/(.+?)\)", text):
        Image.open(name).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(name, optimize=True)
    whole = Image.open("embeddings.png")  # the README shows its first row
    whole.crop((0, 0, whole.width, round(0.328 * whole.height))).save("batches.png", optimize=True)
