"""From rules and a few labelled rows to a verified FPGA classifier."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lnn_hw.boards import list_boards as list_boards
    from lnn_hw.errors import LnnError as LnnError
    from lnn_hw.flow.build import build as build
    from lnn_hw.flow.check import check as check
    from lnn_hw.flow.count import count as count
    from lnn_hw.flow.demo import demo as demo
    from lnn_hw.flow.estimators import Classifier as Classifier
    from lnn_hw.flow.estimators import Regressor as Regressor
    from lnn_hw.flow.explain import explain as explain
    from lnn_hw.flow.generate import generate as generate
    from lnn_hw.flow.init import init as init
    from lnn_hw.flow.lower import lower as lower
    from lnn_hw.flow.lower import read_examples as read_examples
    from lnn_hw.flow.predict import predict as predict
    from lnn_hw.flow.program import program as program
    from lnn_hw.flow.record import record as record
    from lnn_hw.flow.report import write_report as write_report
    from lnn_hw.flow.run import run as run
    from lnn_hw.flow.suggest import suggest as suggest
    from lnn_hw.flow.train import train as train
    from lnn_hw.flow.tune import tune as tune
    from lnn_hw.flow.verify import verify as verify
    from lnn_hw.sensors.catalogue import list_sensors as list_sensors
else:
    # Loaded on first use, so that a command pays only for the libraries that it needs.
    _COMMANDS = (
        "build check count demo explain generate init lower predict program record run suggest "
        "train tune verify"
    )
    _MODULES = {name: f"flow.{name}" for name in _COMMANDS.split()} | {
        "list_boards": "boards",
        "list_sensors": "sensors.catalogue",
        "LnnError": "errors",
        "Classifier": "flow.estimators",
        "Regressor": "flow.estimators",
        "read_examples": "flow.lower",
        "write_report": "flow.report",
    }

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'lnn_hw' has no attribute {name!r}")
        return getattr(import_module(f"lnn_hw.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted(_MODULES)
