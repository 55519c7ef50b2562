"""Feeds a reader damaged files, under a cap on memory.

    python benchmarks/fuzz.py READER MINUTES [--seed N]

A file must be refused with an `LnnError`, or else work. Any other exception is a fault, as is a
file that takes over five seconds or 2 GB. Times are CPU times. A fault names its seed, and
`READER 0 --seed N` replays it with a traceback.
"""

import argparse
import io
import json
import os
import random
import re
import resource
import signal
import sys
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import lnn_hw
from lnn_hw import LnnError
from lnn_hw.data.reader import rows_for
from lnn_hw.data.rows import Rows
from lnn_hw.explanation.why import Reasons
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.importers import convert
from lnn_hw.model import file
from lnn_hw.model.compiler import interlocks
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.network import Model
from lnn_hw.rules.parser import parse, read
from lnn_hw.rules.printer import to_text

TESTS = Path(__file__).parents[1] / "tests"
sys.path.append(str(TESTS))

import layouts  # noqa: E402
from rule_bases import FCL, FIS  # noqa: E402
from strategies import random_codes, random_rules  # noqa: E402

MOST_SECONDS, MOST_BYTES = 5, 2 << 30
NUMBERS = ["0", "-1", "1", "2", "0.5", "1e39", "-1e39", "1e-39", "65536", "9" * 30, "inf", "nan"]
ODDITIES = ["(", ")", '"', "'", "\n", ",", ";", "\0", "é", "[", "-", "*", "..", "not", "(*", "#"]
VALUES = [0, -1, 1, 13, 63, 2**31, 2**62, -(2**62), 10**30, 1.5, None, True, "", "1/0", "\ud800"]
TABLE = 'air,door,y\n20.3,0,ok\n-1.5,1,"<b>, x"\n1200,1,ok\n7,0,"<b>, x"\n'
COLUMNS = 'input air: -5 .. 1500 step 0.1\ninput door: bit\noutput y: ok | "<b>, x"\n'
SCOPES = layouts.rigol, layouts.rigol_dho, layouts.siglent, layouts.keysight, layouts.tektronix
SCOPES += layouts.picoscope, lambda clip: layouts.lecroy([clip, clip])
# Kinds of folder, by what reads them.
CLIPS = ["empty lines", "dashes", "repeated headers", "nanoedge", "labelled lines", "ts"]
STAMPS = ["sensor logger", "phyphox", "gaps", "sensor in name", "tektronix tds", "picoscope"]
LISTS = ["list of labels", "edge impulse csv", "name and dot", "training folder"]
RARE_FORMS = """input x, w: -8 .. 8
output odd: anomaly
output move: rest | walk | run
output load: 0 .. 50
group going = walk | run
tunable limit = 2.5 in 1 .. 6
normal idle = x in 1 .. 2 and mean(w over 4) in -1 .. 0.5
if x / w > limit then move += walk 0.5, rest -2
first if length(x, w) >= 3 then move is run
always if abs(x) > 7 then move is going
always if x * w * w < -9 then load is 12.5
"""


def damaged_text(text: str, rng: random.Random) -> bytes:
    words = re.findall(r"\s+|-?[\d.]*\d|\w+|.", text)
    numbers = [k for k, word in enumerate(words) if re.fullmatch(r"-?\d[\d.]*", word)]
    for _ in range(rng.randint(1, 3)):
        k = rng.randrange(len(words))
        match rng.randrange(6):
            case 0 | 1 | 2 if numbers:
                words[rng.choice(numbers)] = rng.choice(NUMBERS)
            case 3:
                words[k] = rng.choice(["", rng.choice(words), rng.choice(ODDITIES)])
            case 4:
                words[k] = "".join(words[k : k + rng.randint(1, 12)]) * rng.choice([2, 2, 80])
            case _:
                words[k : k + 30] = [""] * len(words[k : k + 30])
    return "".join(words).encode()


def damaged_bytes(content: bytes, rng: random.Random, head: int | None = None) -> bytes:
    """With a few of the first `head` bytes changed, and sometimes cut short."""
    changed = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        changed[rng.randrange(head or len(content))] = rng.choice([0, 1, 255, rng.randrange(256)])
    return bytes(changed[: rng.randrange(len(content)) if rng.random() < 0.1 else None])


def damaged_json(text: str, rng: random.Random) -> bytes:
    content, names = json.loads(text), re.findall(r'"name": "([^"]+)"', text)
    for _ in range(rng.randint(1, 2)):
        part = content
        while True:
            key = rng.choice(list(part) if isinstance(part, dict) else range(len(part)))
            key = "units" if part is content and rng.random() < 0.7 and part.get("units") else key
            if not (isinstance(part[key], dict | list) and part[key]) or rng.random() < 0.05:
                break
            part = part[key]
        renamed = names and isinstance(part[key], str) and rng.random() < 0.7
        part[key] = rng.choice(names if renamed else [*VALUES, [], {}])
    return json.dumps(content).encode()


def rule_file(rng: random.Random) -> bytes:
    kinds = {kind: rng.random() < 0.4 for kind in ("numbers", "time", "signals")}
    text = random_rules(rng.getrandbits(32), **kinds)
    return damaged_text(RARE_FORMS if rng.random() < 0.3 else text, rng)


def model_file(rng: random.Random) -> bytes:
    text = rng.choice(sorted(TESTS.glob("saved/*.json"))).read_text(encoding="utf-8")
    return (damaged_json if rng.random() < 0.9 else damaged_text)(text, rng)


def table_file(rng: random.Random) -> bytes:
    forms = TABLE, TABLE.partition("\n")[2], TABLE.replace(",", rng.choice(";\t "))
    return damaged_text(rng.choice(forms), rng)


def wav_file(rng: random.Random) -> bytes:
    import soundfile

    subtype = rng.choice(["PCM_16", "PCM_24", "PCM_U8", "FLOAT", "IMA_ADPCM"])
    sound = np.sin(np.arange(600).reshape(-1, rng.randint(1, 2)))
    soundfile.write(buffer := io.BytesIO(), sound, 8000, subtype, format="WAV")
    return damaged_bytes(buffer.getvalue(), rng, head=90)


def saved_as(*writers: Callable[[np.ndarray], str]) -> Callable[[random.Random], bytes]:
    """Makes damaged files of a clip, in one of some formats of text."""

    def make(rng: random.Random) -> bytes:
        values = layouts.clips(1, rng.randrange(4))[0][2][: rng.choice([2, 8, 32])]
        return damaged_text(rng.choice(writers)(values), rng)

    return make


def sample_file(rng: random.Random) -> bytes:
    sample = json.dumps(layouts.sample(layouts.clips(1)[0][2][:4]))
    return (damaged_json if rng.random() < 0.6 else damaged_text)(sample, rng)


def cbor_file(rng: random.Random) -> bytes:
    return damaged_bytes(layouts.cbor_sample(layouts.clips(1)[0][2][:4]), rng)


def seed_file(rng: random.Random) -> bytes:
    return str(rng.getrandbits(32)).encode()


def use_recording(path: Path) -> None:
    read_by_draft(path, lnn_hw.init(path, healthy=True, every=2))


def use_layout(kinds: list[str], path: Path) -> None:
    """The file holds a seed, by which a folder of some kind is made and then damaged.

    Its first draft must cope with the damage, and so must a new one.
    """
    rng, folder = random.Random(path.read_text()), path.parent / "data"
    (layouts.UNTIMED | layouts.TIMED)[rng.choice(kinds)](folder, layouts.clips(2))
    first = lnn_hw.init(folder)
    victim = rng.choice(sorted(each for each in folder.rglob("*") if each.is_file()))
    if rng.random() < 0.15:
        words = ["train", "test", "person1", "acc", "gyro", "*", ".", "_", " ", "7", "é", '"', "\\"]
        name = "".join(rng.choices([*words, "\n", victim.stem], k=rng.randint(1, 4)))
        victim.rename(rng.choice([victim.parent, folder]) / (name + victim.suffix))
    elif victim.suffix in (".npy", ".npz", ".cbor", ".parquet", ".tdms"):
        victim.write_bytes(damaged_bytes(victim.read_bytes(), rng))
    elif re.search(r"\d", text := victim.read_text(encoding="utf-8")):
        is_json = victim.suffix in (".json", ".labels") and rng.random() < 0.5
        victim.write_bytes((damaged_json if is_json else damaged_text)(text, rng))
    with suppress(LnnError):
        rows_for(parse(first), folder, training=True)
    options = rng.choice([{}, {}, {"rate": 100}, {"rate": 70, "resample": True}, {"every": 4}])
    read_by_draft(folder, lnn_hw.init(folder, **options))


def sensor_file(rng: random.Random) -> bytes:
    parts = sorted(Path(lnn_hw.__file__).parent.glob("sensors/parts/*.toml"))
    return damaged_text(rng.choice(parts).read_text(encoding="utf-8"), rng)


@cache
def small_network() -> bytes:
    from onnx import parser

    text = """<ir_version: 8, opset_import: ["": 15]> net (float[n, 2] x) => (float[n, 2] y)
        <float[2, 2] w = {1, -2, 3, 1}, float[2] b = {1, -1}, int64[2] shape = {-1, 2}> {
        h = Gemm <transB = 1> (x, w, b) r = Relu(h) f = Reshape(r, shape)
        s = MatMul(f, w) y = Softmax <axis = 1> (s) }"""
    return parser.parse_model(text).SerializeToString()


@cache
def exported_files(kind: str) -> list[bytes]:
    """Sound models of windows, from the real exporters except for `.tflite`."""
    if kind == "tflite":
        import tflite_files

        return [tflite_files.convolution(whole) for whole in (False, True)]
    os.environ.setdefault("KERAS_BACKEND", "torch")
    import exports
    import keras_models
    import torch_models

    x = keras_models.windows(20)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        paths = [Path(folder, f"{k}.{kind}") for k in range(3)]
        if kind == "keras":
            for name, path in zip(("dense", "convolution", "gru"), paths, strict=True):
                exports.save_keras(keras_models.network(name), x, path)
        else:
            exports.save_quantised(torch_models.convolution(x), x, paths[0], "QDQ")
            exports.save_quantised(torch_models.convolution(x), x, paths[1], "QOperator")
            exports.save_torch(torch_models.scripted_loop(x), x[:1], paths[2], 17)
        return [path.read_bytes() for path in paths]


def exported_file(kind: str, rng: random.Random) -> bytes:
    return damaged_bytes(rng.choice(exported_files(kind)), rng)


def keras_file(rng: random.Random) -> bytes:
    """One member is damaged in a sound archive, since a checksum would show any other damage."""
    saved = zipfile.ZipFile(io.BytesIO(rng.choice(exported_files("keras"))))
    members = {name: saved.read(name) for name in saved.namelist()}
    if rng.random() < 0.3:
        members["model.weights.h5"] = damaged_bytes(members["model.weights.h5"], rng)
    else:
        config = json.loads(members["config.json"])
        layer = rng.choice(config["config"]["layers"])
        parts = {key: layer[key] for key in ("config", "inbound_nodes")}
        layer |= json.loads(damaged_json(json.dumps(parts), rng))
        members["config.json"] = json.dumps(config).encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def run_model(model: Model) -> None:
    results = evaluate(model.graph, random_codes(model.inputs, 8))
    assert (results >= 0).all() and (results <= [output.top for output in model.outputs]).all()


def use_rules(path: Path) -> None:
    """What is accepted must also print, save, load, and keep its outputs within their ranges."""
    model = compile_rules(theory := read(path))
    run_model(model)
    with suppress(LnnError):
        interlocks.check(theory)
    try:
        parse(to_text(theory))
        file.loads(file.dumps(model))
    except LnnError as error:
        raise AssertionError(f"its own output is refused: {error}") from error


def use_model(path: Path) -> None:
    """Its rules are read again where reasons are asked for."""
    run_model(model := file.load(path))
    codes = random_codes(model.inputs, 8)
    Reasons(model)(Rows(codes, {}), evaluate(model.graph, codes))


def use_table(path: Path) -> None:
    with suppress(LnnError):
        rows_for(parse(COLUMNS), path)
    read_by_draft(path, lnn_hw.init(path, "y"))


def use_wav(path: Path) -> None:
    read_by_draft(path, lnn_hw.init(path, every=4, healthy=True))


def use_folder(path: Path) -> None:
    """The damaged table is one recording of a folder."""
    (folder := path.parents[1] / "sound").mkdir()
    (folder / path.name).write_text(TABLE, encoding="utf-8")
    read_by_draft(folder.parent, lnn_hw.init(folder.parent))


def read_by_draft(data: Path, draft: str) -> None:
    try:
        theory = parse(draft)
    except LnnError as error:
        raise AssertionError(f"its own draft is refused: {error}") from error
    rows_for(theory, data, labelled=False)


def use_sensor(path: Path) -> None:
    from lnn_hw.sensors import catalogue, matching

    sensors = [catalogue.find(path)]
    matching.plan(sensors, matching.native_inputs(sensors), None)


def use_onnx(path: Path) -> None:
    rules, rows = "input a, b: 0 .. 4\noutput y: p | q\n", np.indices((5, 5)).reshape(2, -1).T
    lnn_hw.lower(path, rules, rows, out=path.parent / "out", bits=8)


def use_network(path: Path) -> None:
    rules = "input a, b, c: -5 .. 5 step 0.1\noutput y: p | q | r\nevery 8\n"
    rows = np.random.default_rng(0).integers(-50, 51, (64, 3)) / 10
    # The check would take most of the time, and reads no more of the file with more decisions.
    with mock.patch.object(convert, "DECISIONS", 200):
        lnn_hw.lower(path, rules, rows, out=path.parent / "out", bits=8)


class Reader(NamedTuple):
    """`make` gives the content of a damaged file called `name`, which `use` then reads."""

    name: str
    make: Callable[[random.Random], bytes]
    use: Callable[[Path], None]


READERS = {
    "rules": Reader("m.rules", rule_file, use_rules),
    "fcl": Reader("m.fcl", lambda rng: damaged_text(FCL, rng), use_rules),
    "fis": Reader("m.fis", lambda rng: damaged_text(FIS, rng), use_rules),
    "model": Reader("model.json", model_file, use_model),
    "table": Reader("t.csv", table_file, use_table),
    "folder": Reader("damaged/t.csv", table_file, use_folder),
    "wav": Reader("t.wav", wav_file, use_wav),
    "oscilloscope": Reader("t.csv", saved_as(*SCOPES), use_recording),
    "lvm": Reader("t.lvm", saved_as(lambda clip: layouts.lvm([clip, clip])), use_recording),
    "json": Reader("t.json", sample_file, use_recording),
    "cbor": Reader("t.cbor", cbor_file, use_recording),
    "clips": Reader("seed", seed_file, partial(use_layout, CLIPS)),
    "stamps": Reader("seed", seed_file, partial(use_layout, STAMPS)),
    "lists": Reader("seed", seed_file, partial(use_layout, LISTS)),
    "arrays": Reader(
        "seed", seed_file, partial(use_layout, ["npy", "npy pair", "npz", "parquet", "tdms"])
    ),
    "sensor": Reader("part.toml", sensor_file, use_sensor),
    "onnx": Reader("m.onnx", lambda rng: damaged_bytes(small_network(), rng), use_onnx),
    "onnx-exports": Reader("m.onnx", partial(exported_file, "onnx"), use_network),
    "tflite": Reader("m.tflite", partial(exported_file, "tflite"), use_network),
    "keras": Reader("m.keras", keras_file, use_network),
}


def accepts(reader: Reader, seed: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, reader.name)).parent.mkdir(exist_ok=True)
        path.write_bytes(reader.make(random.Random(seed)))
        try:
            reader.use(path)
        except LnnError:
            return False
    return True


class Hung(BaseException):
    """No reader can mistake this for an error of its own."""


def _hang(*_: object) -> None:
    raise Hung


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("minutes", type=float)
    parser.add_argument("--seed", type=int, default=0, help="That of the first file.")
    options = parser.parse_args()
    reader, seed, accepted, faults = READERS[options.reader], options.seed, 0, 0
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    if not options.minutes:
        print("Accepted." if accepts(reader, seed) else "Refused.")
        return
    # The first file also loads libraries, which takes longer than any file may.
    reader.make(random.Random(seed))
    signal.signal(signal.SIGVTALRM, _hang)
    start = time.process_time()
    with suppress(KeyboardInterrupt):
        while time.process_time() - start < 60 * options.minutes:
            signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
            try:
                accepted += accepts(reader, seed)
            except (Exception, Hung) as error:
                faults += 1
                print(f"seed {seed}: {error!r}"[:300], flush=True)
            seed += 1
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(
        f"{options.reader}: {seed - options.seed:,} files in {time.process_time() - start:.0f} s, "
        f"{accepted:,} accepted, {faults} faults"
    )
    sys.exit(faults > 0)


if __name__ == "__main__":
    main()
