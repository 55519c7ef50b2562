"""Nothing is lost, and nothing stale is used."""

import errno
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest
from folders import ROOM, model_of

import lnn_hw
from lnn_hw import LnnError
from lnn_hw.flow.folder import CORE, MODEL, REPORT, Folder

OLD, NEW = model_of(ROOM), model_of(ROOM.replace("900", "800"))


def fill(path, model=OLD, mark="old"):
    here = Folder(path)
    here.save(model, {"mark": mark})
    here.write("core", {"mark": mark}, {CORE: f"{mark} core"})
    here.write("verify", {"mark": mark})
    here.write("build", {"mark": mark, "bitstream": "top.bin"}, {"top.bin": mark.encode()})
    return path


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir() if file.is_file()}


@pytest.fixture
def folder(tmp_path):
    return fill(tmp_path / "my model")


def test_a_new_model_makes_everything_after_it_stale(folder):
    Folder(folder).save(NEW, {})
    assert set(Folder(folder).report()) == {"train"}
    assert not {"core", "verify", "build"} & set(json.loads((folder / REPORT).read_text()))


def test_the_same_model_again_keeps_everything_current(folder):
    Folder(folder).save(OLD, {})
    assert set(Folder(folder).report()) == {"train", "core", "verify", "build"}


@pytest.mark.parametrize("name", ["verify", "build", "program"])
def test_no_command_uses_what_a_model_changed_by_hand_left_stale(folder, name):
    (folder / MODEL).write_text((folder / MODEL).read_text().replace("901", "801"))
    assert Folder(folder).report() == {}
    with pytest.raises(LnnError, match="stale"):
        getattr(lnn_hw, name)(folder)


def test_an_edited_core_is_current_but_its_bitstream_is_not(folder):
    (folder / CORE).write_text("mine")
    assert set(Folder(folder).report()) == {"train", "core"}
    assert Folder(folder).verilog() == b"mine"


def test_a_result_is_stale_if_the_model_changed_while_it_was_made(folder):
    slow = Folder(folder)
    assert slow.model == OLD
    Folder(folder).save(NEW, {})
    slow.write("core", {}, {CORE: "of the old model"})
    assert "core" not in Folder(folder).report()


def test_an_edit_is_kept_when_its_file_is_written_again(folder):
    for text in "first edit", "second edit":
        (folder / CORE).write_text(text)
        Folder(folder).write("core", {}, {CORE: "new"})
    kept = sorted(file.read_text() for file in folder.glob(f"{CORE}*"))
    assert kept == ["first edit", "new", "second edit"]


@pytest.mark.parametrize("name", [MODEL, REPORT])
def test_someone_elses_file_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text('{"theirs": 1}')
    with pytest.raises(LnnError, match=name):
        Folder(tmp_path).save(OLD, {})
    assert contents(tmp_path) == {name: b'{"theirs": 1}'}


def test_a_model_alone_is_enough(folder, tmp_path):
    (tmp_path / MODEL).write_bytes((folder / MODEL).read_bytes())
    Folder(tmp_path).write("core", {}, {CORE: "core"})
    assert Folder(tmp_path).verilog() == b"core"


@pytest.mark.parametrize("room", range(3))
def test_a_full_disk_changes_nothing(folder, monkeypatch, room):
    before, calls = contents(folder), count()

    def fsync(_):
        if next(calls) >= room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="Nothing was changed"):
        Folder(folder).save(NEW, {})
    assert contents(folder) == before


def test_an_interrupted_job_changes_nothing(folder):
    before = contents(folder)
    with pytest.raises(KeyboardInterrupt), Folder(folder).draft() as draft:
        fill(draft.path, NEW, "new")
        raise KeyboardInterrupt
    assert contents(folder) == before


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("renames", range(5))
def test_a_kill_at_any_point_leaves_whole_files_and_a_true_report(folder, renames):
    def job():
        calls, replace = count(), Path.replace
        with Folder(folder).draft() as draft:
            fill(draft.path, NEW, "new")
            Path.replace = lambda *paths: (
                os.kill(os.getpid(), signal.SIGKILL) if next(calls) == renames else replace(*paths)
            )
            Folder(folder).adopt(draft)

    if not (child := os.fork()):
        try:
            job()
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL

    here = Folder(folder)
    mark = "old" if here.model == OLD else "new"
    assert here.model in (OLD, NEW)
    assert (folder / "top.bin").read_text() in ("old", "new")
    assert {section["mark"] for section in here.report().values()} <= {mark}
    if "build" in here.report():
        assert (folder / "top.bin").read_text() == mark
    fill(folder, NEW, "next")
    assert set(contents(folder)) == {MODEL, CORE, REPORT, "top.bin"}


def test_jobs_at_the_same_time_take_turns(folder):
    def job(number):
        with Folder(folder).draft() as draft:
            fill(draft.path, model_of(ROOM.replace("900", str(number))), str(number))
            Folder(folder).adopt(draft)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, range(700, 704)))
    mark = (folder / "top.bin").read_text()
    assert [section["mark"] for section in Folder(folder).report().values()] == [mark] * 4
    assert f"heat > {mark}" in Folder(folder).model.written
