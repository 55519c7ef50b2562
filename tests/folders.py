"""Small models in folders, for the tests of hardware."""

import subprocess
import sys

from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.flow.generate import generate
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules.parser import parse

ROOM = """
input light, sound, heat, damp: 0 .. 1023 bits 10
output state: empty | busy | alarm
lit = light > 300 +- 200
loud = sound - damp > 100 +- 250
if lit and loud then state is busy
otherwise state is empty
always if heat > 900 then state is alarm
"""
TIMED = """
input level: 0 .. 255 bits 8
output rising, high: bit
if level > level ago 3 then rising
if ema(level over 4) > 128 then high
every 2
"""


def model_of(rules):
    return compile_rules(parse(rules), rules, rules)


def make_folder(path, model, **options):
    """Saves a model, or that of a rule file's text, and generates its core."""
    Folder(path).save(model_of(model) if isinstance(model, str) else model, {})
    generate(path, **options)
    return path


def edit(folder, old, new):
    text = (folder / CORE).read_text()
    assert old in text
    (folder / CORE).write_text(text.replace(old, new, 1))


def command(*args, **options):
    """Runs `lnn-hw` as a user would."""
    call = [sys.executable, "-c", "from lnn_hw.cli import main; main()", *map(str, args)]
    return subprocess.run(call, capture_output=True, text=True, **options)
