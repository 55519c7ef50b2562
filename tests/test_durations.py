"""The checks catch a core that counts a duration wrongly, keeps it over a reset or lacks a trip."""

import re

import numpy as np
import pytest
from folders import make_folder, model_of

from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.model.ports import layout
from lnn_hw.tools import icarus, yowasp
from lnn_hw.verification import bulk, guards, search, vectors
from lnn_hw.verification.cases import DURATIONS, failures, timing
from lnn_hw.verification.subject import Subject

HEAD = "input x: 0 .. 4095 step 1\ninput d: bit\noutput y: bit\n"
# The belief hides the interlock, unless its trip comes early in a block.
HIDDEN = "every 8\nif sum(x over 8) > 20000 then y\nalways if x > 4000 and d for {} then y"
RULES = [
    HIDDEN,
    "every 64\nalways if mean(x over 16) > 4000 and d for {} then y",
    "every 8\nalways if mean(abs(change(x over 1)) over 8) > 1500 for {} then y",
    "every 8\nif x > 4000 for {} decisions then y",
    "every 8\nif all(x > 4000 over {}) and d then y",
    "every 100\nif any(x > 4000 over {}) and d then y",
    "every 8\nif since(x > 4000) > {} and d then y",
    "every 8\nif min(x over {}) > 4000 then y",
    "every recording up to 900\nalways if x > 4000 for {} then y",
    "decide when starts(x > 4000 for {})\nif d then y",
]


@pytest.fixture(autouse=True)
def few_vectors(monkeypatch):
    monkeypatch.setattr(vectors, "SAMPLES", 1 << 15)
    monkeypatch.setattr(vectors, "RESULTS", 16)
    monkeypatch.setattr(vectors, "COPIES", 64)
    monkeypatch.setattr(search, "POPULATION", 1 << 16)
    monkeypatch.setattr(vectors, "_latest", {})


@pytest.mark.slow
@pytest.mark.parametrize("rules", RULES)
def test_the_vectors_tell_a_duration_from_one_that_is_a_sample_off(rules):
    subject, *others = (Subject(layout(model_of(HEAD + rules.format(n)))) for n in (90, 89, 91))
    cases = [case for case in vectors.choose(subject, 1).cases if case.kind == DURATIONS]
    single, missed = guards.streams(subject, 1)
    assert not missed
    for other in others:
        for streams in [case.streams for case in cases], [stream[None] for stream in single]:
            assert any(
                (subject.digests(subject.graph, x) != other.digests(other.graph, x)).any()
                for x in streams
            )


def bench_passes(folder):
    icarus.compile_design(folder, ["lnn_core_tb.v", CORE], "lnn_core_tb")
    return "PASS" in icarus.run(folder, seconds=60).stdout


def failures_in_bulk(folder, kind):
    here = Folder(folder)
    subject, promised = Subject(here.ports), timing(here.require("core"))
    cases = [case for case in vectors.choose(subject, promised.pace).cases if case.kind == kind]
    design = bulk.load(folder, [yowasp.read(CORE)], "lnn_core")
    return failures(bulk.Bulk(design, subject, promised).run(cases))


@pytest.mark.slow
def test_a_timer_that_outlasts_a_reset_is_caught(tmp_path):
    make_folder(tmp_path, HEAD + HIDDEN.format(300))
    assert bench_passes(tmp_path) and not failures_in_bulk(tmp_path, DURATIONS)
    text, count = re.subn(r"= rst \? 9'h000", "= 1'b0 ? 9'h000", (tmp_path / CORE).read_text())
    assert count
    (tmp_path / CORE).write_text(text)
    assert not bench_passes(tmp_path)
    assert "after a reset" in failures_in_bulk(tmp_path, DURATIONS)[0].fault


@pytest.mark.parametrize("every", ["", "every 8\n"])
def test_each_interlock_decides_in_the_streams_of_the_bench(every):
    lines = ["always if x == 1234 and d then y", "always if x == 3210 and not d then not y"]

    def subject_of(interlocks):
        rules = HEAD + every + "\n".join(["if x > 2000 then y", *interlocks])
        return Subject(layout(model_of(rules)), fixed=True)

    whole = subject_of(lines)
    streams, missed = guards.streams(whole, 1)
    assert not missed
    for lacking in (subject_of([line]) for line in lines):
        assert not all(
            np.array_equal(*(each.run(each.graph, stream[None])[1] for each in (whole, lacking)))
            for stream in streams
        )


@pytest.mark.slow
def test_a_write_that_overtakes_a_sample_is_caught(tmp_path):
    rules = (
        "input a, b: 0 .. 255 step 1\noutput y: bit\ntunable k = 100 in 0 .. 250 step 1\n"
        "decide when starts(b > 250 for 20)\nif abs(sqrt(a * b) - k) > 120 then y"
    )
    make_folder(tmp_path, rules)
    assert not failures_in_bulk(tmp_path, "writes")
    text, count = re.subn(r"= \| \{ valid", "= & { valid", (tmp_path / CORE).read_text())
    assert count == 1
    (tmp_path / CORE).write_text(text)
    assert failures_in_bulk(tmp_path, "writes")
