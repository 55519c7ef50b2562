"""From rules and a few labelled rows to a verified FPGA classifier."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Loaded on first use, so that a command pays only for the libraries that it needs.
_MODULES = {
    "Classifier": "flow.estimators",
    "LnnError": "errors",
    "Model": "model.network",
    "Regressor": "flow.estimators",
    "build": "flow.build",
    "demo": "flow.demo",
    "explain": "flow.explain",
    "generate": "flow.generate",
    "init": "flow.init",
    "list_boards": "boards",
    "lower": "flow.lower",
    "predict": "flow.predict",
    "program": "flow.program",
    "run": "flow.run",
    "suggest": "flow.suggest",
    "train": "flow.train",
    "verify": "flow.verify",
}
__all__ = list(_MODULES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'lnn_hw' has no attribute {name!r}")
        return getattr(import_module(f"lnn_hw.{_MODULES[name]}"), name)
