"""`model.json`: a model as text, with a format version."""

import json
import pkgutil
import re
from dataclasses import fields, is_dataclass, make_dataclass
from functools import cache, lru_cache, reduce
from importlib import import_module
from operator import or_
from pathlib import Path
from typing import Annotated, Any

from pydantic import Discriminator, TypeAdapter, ValidationError

import lnn_hw.model
from lnn_hw.errors import LnnError
from lnn_hw.model.migration import migrated
from lnn_hw.model.network import Model
from lnn_hw.model.units.basic import Unit
from lnn_hw.rules import limits
from lnn_hw.rules.fields import BIT_LABELS, Field
from lnn_hw.rules.theory import FORMAT

_FRACTION = re.compile(r"-?[0-9]{1,150}(/[1-9][0-9]{0,150})?")


@cache
def kinds() -> list[type[Unit]]:
    """Every kind of unit that the modules of this package define."""
    modules = pkgutil.walk_packages(lnn_hw.model.__path__, "lnn_hw.model.")
    members = (value for module in modules for value in vars(import_module(module.name)).values())
    classes: dict[Any, None] = dict.fromkeys(
        c for c in members if isinstance(c, type) and is_dataclass(c)
    )
    return [c for c in classes if hasattr(c, "kind") and hasattr(c, "forward")]


@cache
def _adapter() -> TypeAdapter[Any]:
    """The validator of a model's fields, which tells each unit by its kind."""
    unit: Any = Annotated[reduce(or_, kinds()), Discriminator("kind")]
    shape = make_dataclass("File", [("units", tuple[unit, ...])], bases=(Model,), frozen=True)
    return TypeAdapter(shape)


def _init_fields(model: Model) -> dict[str, Any]:
    return {field.name: getattr(model, field.name) for field in fields(Model) if field.init}


def dumps(model: Model) -> str:
    """The JSON of a model."""
    if model.original:
        return model.original
    shaped = _adapter().validate_python(_init_fields(model))
    content = _adapter().dump_python(shaped, mode="json", exclude={"original"})
    return _laid_out({"format": model.format, **content})


def _laid_out(content: dict[str, Any]) -> str:
    """JSON text with each field and unit on a line of its own."""

    def lines(value: object) -> str:
        if not isinstance(value, list):
            return json.dumps(value)
        return "[\n" + ",\n".join(f"    {json.dumps(item)}" for item in value) + "\n  ]"

    return "{\n" + ",\n".join(f'  "{key}": {lines(v)}' for key, v in content.items()) + "\n}\n"


def load(path: Path) -> Model:
    with path.open("rb") as file:
        return loads(file.read(limits.MAX_MODEL_BYTES + 1), str(path))


@lru_cache(maxsize=4)
def loads(text: bytes | str, place: str = "model.json") -> Model:
    """The model that a JSON text holds.

    The same text gives the same object, so its graph is traced and compiled only once.
    """
    if len(text) > limits.MAX_MODEL_BYTES:
        raise LnnError(
            f"{place}: the model is over the limit of {limits.MAX_MODEL_BYTES >> 20} MB. "
            "Train a smaller one."
        )
    try:
        content = json.loads(text)
        version = content.get("format") if isinstance(content, dict) else None
        if type(version) is not int or version < 1:
            raise ValueError("it has no format version")
        if version <= FORMAT:
            _check_fractions(content)
            current = migrated(content) if version < FORMAT else content
            model = _checked(Model(**_init_fields(_adapter().validate_python(current))))
            object.__setattr__(model, "original", _laid_out(content) if version < FORMAT else "")
            return model
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except KeyError as error:
        cause = f"no earlier signal of the right kind is called {error}"
    except (ValueError, RecursionError, LnnError) as error:
        cause = str(error)
    else:
        raise LnnError(
            f"{place}: the model has format {version}, and this release reads up to {FORMAT}. "
            "Upgrade lnn-hw."
        )
    raise LnnError(f"{place}: the model is damaged ({cause[:200]}). Restore it, or train again.")


def _check_fractions(content: dict[str, Any]) -> None:
    """Refuses a fraction that is not written as `dumps` writes one.

    Python would read any spelling, and take hours over one such as 1e999999999.
    """
    if not all(_FRACTION.fullmatch(str(content.get(key) or 1)) for key in ("rate", "event_rate")):
        raise ValueError("the rate is not a fraction")
    for key in ("inputs", "outputs", "units"):
        for item in content[key] if isinstance(content.get(key), list) else ():
            if not isinstance(item, dict):
                continue
            texts = [item[k] for k in ("low", "high", "step", "alpha") if k in item]
            if "alpha" in item and isinstance(item.get("literals"), list):
                texts += [
                    n for pair in item["literals"] if isinstance(pair, list) for n in pair[1:]
                ]
            if not all(_FRACTION.fullmatch(str(text)) for text in texts):
                raise ValueError(f"{item.get('name')!r} has a value that is not a fraction")


def _checked(model: Model) -> Model:
    ports = (*model.inputs, *model.outputs)
    if not model.inputs or not model.outputs or len(ports) > 2 * limits.MAX_FIELDS:
        raise ValueError("it has too few or too many inputs and outputs")
    for field in ports:
        if not _is_sound(field):
            raise ValueError(f"the range or the labels of {field.name!r} make no sense")
    if len({field.name for field in ports}) < len(ports):
        raise ValueError("a name is used twice")
    texts = (
        model.written,
        model.learned,
        *(t for f in ports for t in (f.name, f.unit, *f.labels)),
    )
    "".join((*texts, *(unit.name for unit in model.units))).encode()
    if not 0 <= model.longest <= limits.MAX_DURATION:
        raise ValueError("'longest' is out of range")
    if not 1 <= model.every <= (1 if model.due else limits.MAX_WINDOW):
        raise ValueError("'every' is out of range")
    if any(rate is not None and rate <= 0 for rate in (model.rate, model.event_rate)):
        raise ValueError("the rate is not above zero")
    if not 0 <= (model.event_delay or 0) <= limits.MAX_DURATION:
        raise ValueError("'event_delay' is out of range")
    if (pacing := model.pacing) and not (
        1 <= pacing.spacing <= limits.MAX_DURATION
        and 1 <= pacing.burst <= limits.MAX_QUEUE + 2
        and 0 <= pacing.longest <= pacing.spacing
    ):
        raise ValueError("'pacing' is out of range")
    if model.send_when and model.send_when not in model.graph.names:
        raise KeyError(model.send_when)
    for field, place in zip(model.outputs, model.graph.outputs, strict=True):
        least, most = model.graph.nodes[place].range
        if least < 0 or most > field.top:
            raise ValueError(f"{field.name!r} could leave its range")
    return model


def _is_sound(field: Field) -> bool:
    if field.position < 0 or not 0 <= field.ahead <= limits.MAX_WINDOW:
        return False
    if field.kind == "number":
        ranged = not field.labels and 0 < field.step <= field.high - field.low
        return ranged and field.width <= limits.MAX_FIELD_BITS
    labelled = field.labels == BIT_LABELS or field.kind == "labels"
    distinct = 0 < len(set(field.labels)) == len(field.labels) <= limits.MAX_LABELS
    return labelled and distinct and (field.low, field.step) == (0, 1)
