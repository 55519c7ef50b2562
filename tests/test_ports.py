import json

import numpy as np
import pytest
from folders import ROOM, model_of

from lnn_hw import LnnError, words
from lnn_hw.model.ports import layout


def test_a_word_worked_out_by_hand():
    packed = words.pack([3, 10, 1], np.array([[0b101, 0b11_0000_0001, 1]]))
    assert packed.tolist() == [[0b0000_1101, 0b0011_1000]]


@pytest.mark.parametrize("seed", range(20))
def test_packing_equals_integer_arithmetic(seed):
    rng = np.random.default_rng(seed)
    widths = rng.integers(1, 40, rng.integers(1, 9)).tolist()
    codes = rng.integers(0, 1 << np.array(widths), (50, len(widths)))
    packed = words.pack(widths, codes)
    starts = words.positions(widths)
    assert words.to_ints(packed) == [
        sum(code << lsb for code, lsb in zip(row, starts, strict=True)) for row in codes.tolist()
    ]
    np.testing.assert_array_equal(words.unpack(widths, packed), codes)


def test_ports_json_tells_how_to_code_each_field():
    rules = """
    input air: -5 .. 5 K step 0.1
    input door: bit
    output level: low | high | off
    warm = air > 0 +- 2 bits 4
    if warm and door then level is high
    """
    ports = json.loads(layout(model_of(rules), ["warm"]).dumps())
    assert ports["inputs"] == [
        {"name": "air", "lsb": 0, "width": 7, "offset": -5, "step": 0.1, "top": 100, "unit": "K"},
        {"name": "door", "lsb": 7, "width": 1, "offset": 0, "step": 1, "top": 1, "unit": ""},
    ]
    assert ports["outputs"] == [
        {"name": "level", "lsb": 0, "width": 2, "labels": ["low", "high", "off"]},
        {"name": "warm", "lsb": 2, "width": 4, "offset": 0, "step": 1 / 15, "top": 15, "unit": ""},
    ]


def test_the_hash_tells_models_and_layouts_apart():
    model, other = model_of(ROOM), model_of(ROOM.replace("900", "901"))
    assert layout(model).hash == layout(model_of(ROOM)).hash
    assert len({layout(model).hash, layout(other).hash, layout(model, ["lit"]).hash}) == 3


def test_exposing_an_unknown_name_suggests_one():
    with pytest.raises(LnnError, match="Did you mean 'loud'"):
        layout(model_of(ROOM), ["lowd"])
