"""Models of format 2 keep their meaning, though the language has changed since.

The release that wrote format 2 made these models, their hashes, and their results and reasons.
"""

import io
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from lnn_hw import explain, generate, predict, train, verify, write_report
from lnn_hw.model import file
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.ports import layout
from lnn_hw.rules.parser import parse, theory_of

SAVED = Path(__file__).parent / "saved"
ROWS = SAVED / "stream-rows.csv"
HASHES = {"conditions-2": 0x9CBAFEAA, "statistics-2": 0x268D0259, "anomaly-2": 0xB8FC76FE}


def folder_of(name, tmp_path):
    shutil.copy(SAVED / f"{name}.json", tmp_path / "model.json")
    return tmp_path


@pytest.mark.parametrize("name", HASHES)
def test_results_reasons_and_hash_are_as_before(name, tmp_path):
    found = predict(folder_of(name, tmp_path), ROWS, why=True).to_csv(index=False)
    assert pd.read_csv(io.StringIO(found)).equals(pd.read_csv(SAVED / f"{name}.csv"))
    assert layout(file.load(tmp_path / "model.json")).hash == HASHES[name]


@pytest.mark.parametrize("name", ["conditions-2", "statistics-2"])
def test_its_rules_compile_to_the_units_that_were_saved(name):
    model = file.load(SAVED / f"{name}.json")
    assert compile_rules(theory_of(model, written=True)).units == model.units


def test_a_changed_copy_keeps_its_format():
    model = replace(file.load(SAVED / "conditions-2.json"), written="")
    assert theory_of(file.loads(file.dumps(model))).format == 2


def test_explain_says_the_same_in_todays_language(tmp_path):
    text = explain(folder_of("conditions-2", tmp_path))
    assert "always if (x > 90 or door) for 3 then lasting" in text
    assert "# always if x > 90 or door for 3 then lasting" in text
    train(text, out=tmp_path / "again")
    assert predict(tmp_path / "again", ROWS).equals(predict(tmp_path, ROWS))


def test_explain_leaves_alone_what_reads_as_it_did(tmp_path):
    text = explain(folder_of("statistics-2", tmp_path))
    assert (
        text.endswith(f"\n\n{file.load(tmp_path / 'model.json').learned}")
        and parse(text).interlocks
    )


def test_the_report_quotes_its_rules(tmp_path):
    write_report(folder_of("conditions-2", tmp_path))
    assert "door" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_its_core_is_verified(tmp_path):
    generate(folder_of("conditions-2", tmp_path))
    assert verify(tmp_path, vectors=200)["mismatches"] == 0
