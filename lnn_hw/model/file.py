"""`model.json`: a model as text, with a format version."""

import json
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from lnn_hw.errors import LnnError
from lnn_hw.model.network import Model

FORMAT = 1
_adapter = TypeAdapter(Model)


def dumps(model: Model) -> str:
    """The JSON of a model, with each field and unit on a line of its own."""

    def lines(value: object) -> str:
        if not isinstance(value, list):
            return json.dumps(value)
        return "[\n" + ",\n".join(f"    {json.dumps(item)}" for item in value) + "\n  ]"

    content = {"format": FORMAT, **_adapter.dump_python(model, mode="json")}
    return "{\n" + ",\n".join(f'  "{key}": {lines(v)}' for key, v in content.items()) + "\n}\n"


def load(path: Path) -> Model:
    def damaged(cause: object) -> LnnError:
        return LnnError(f"{path}: the model is damaged ({cause}). Restore it, or train again.")

    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(error) from None
    version = content.get("format") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise damaged("it has no format version")
    if version > FORMAT:
        raise LnnError(
            f"{path}: the model has format {version}, and this release reads up to {FORMAT}. "
            "Upgrade lnn-hw."
        )
    try:
        model = _adapter.validate_python(content)
        _ = model.graph
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except KeyError as error:
        raise damaged(f"no earlier signal of the right kind is called {error}") from None
    return model
