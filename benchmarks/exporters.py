"""Imports the files that Keras and TensorFlow really write, and checks them on unseen windows.

    pip install tensorflow-cpu tf2onnx
    python benchmarks/exporters.py [NETWORK ...] [--work FOLDER]

Each network of tests/keras_models.py is saved in each format, and compared with that format's own
runtime. The windows are synthetic. With `--work` the files are kept, and are not exported again.
"""

import argparse
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import lnn_hw

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import exports
import keras_models

FORMATS = ["keras", "onnx", "float.tflite", "float16.tflite", "dynamic.tflite"]
# The converter cannot calibrate a loop.
WHOLE_NUMBERS = ["int8.tflite", "mixed.tflite"]
TOLERANCE, SEEN, UNSEEN = 0.005, 400, 4000


def agrees(name: str, kind: str, work: Path) -> bool:
    seen, unseen = keras_models.windows(SEEN), keras_models.windows(UNSEEN, seed=1)
    if not (path := work / f"{name}.{kind}").exists():
        # The converter needs a fixed batch for a recurrent layer.
        fixed = name in keras_models.RECURRENT and kind.endswith("tflite")
        exports.save_keras(keras_models.network(name, 1 if fixed else None), seen, path)
    try:
        section = lnn_hw.lower(path, keras_models.RULES, seen.reshape(-1, 3), out=work / "out")
    except lnn_hw.LnnError as error:
        print(f"{path.name}: refused: {error}", flush=True)
        return False
    window = keras_models.WINDOW
    got = lnn_hw.predict(work / "out", unseen.reshape(-1, 3))["y"][window - 1 :: window]
    wanted = np.array(list("pqr"))[exports.scores_of(path, unseen).argmax(1)]
    share = (got != wanted).mean()
    stated = max(section["float_difference"], section["range_difference"])
    print(
        f"{path.name}: {section['bits']} bits, {share:.2%} of unseen decisions differ, and it "
        f"states {stated:.2%} for its worst label.",
        flush=True,
    )
    return share <= TOLERANCE and len(set(wanted)) > 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    names = list(keras_models.NETWORKS)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=", ".join(names))
    parser.add_argument("--work", type=Path, help="keep the exported files here")
    args = parser.parse_args()
    if unknown := set(args.networks) - set(names):
        parser.error(f"there is no network called {unknown.pop()}")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        (work := args.work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        passed = [
            agrees(name, kind, work)
            for name in args.networks or names
            for kind in (FORMATS if name in keras_models.RECURRENT else FORMATS + WHOLE_NUMBERS)
        ]
    print(f"{sum(passed)} of {len(passed)} files agree within {TOLERANCE:.1%}.")
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
