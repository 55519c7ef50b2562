"""The steps by which `init` works out an arrangement, and those that only look at names."""

import re
from collections import Counter
from pathlib import Path

from lnn_hw.data import folders, names
from lnn_hw.data.detect import labels, lines, sensors, timing, unknown_sensors
from lnn_hw.data.detect.findings import Findings, InitOptions
from lnn_hw.data.folders import USUAL_SUFFIXES, Listing, stem_of, suffix_of
from lnn_hw.errors import LnnError

_TRAINING, _TESTING = ("train", "training"), ("test", "testing")
_VALIDATION = ("val", "valid", "validation")
_SET = re.compile(r"[ _-]?(data[ _-]?set|data|set|files|samples)$|^data[ _-]")


def arranged(path: Path, choices: InitOptions) -> Findings:
    """How the recordings in a file or a folder are arranged.

    Where two readings are plausible, the error names the option that settles it.
    """
    listing = Listing(path) if path.is_dir() else None
    stream = bool(listing) or choices.ask_for_a_stream
    findings = Findings(path, choices, listing, choices.target, choices.rate, stream)
    if listing:
        labels.find_list(findings, listing)
        _find_suffixes(findings, listing)
        sensors.find(findings)
        _find_split(findings)
    elif choices.labels or any(choices.join or ()):
        raise LnnError(f"{path}: --labels and --join are for a folder of recordings. Name one.")
    if listing or path.is_file():  # A pipe can be read only once.
        lines.find(findings)
        timing.find(findings)
    if listing:
        labels.find_in_paths(findings)
        unknown_sensors.ask(findings)
        listing.say_skipped(findings.recordings(), findings.arrangement)
    return findings


def _find_suffixes(findings: Findings, listing: Listing) -> None:
    """Declares the kinds of file to read, where some are of a kind that might be no recording.

    A kind is left out if it has few files beside the others, or only copies of them.
    """
    files = listing.readable()
    counts = Counter(map(suffix_of, files))
    is_mixed = "wav" in counts and len(counts) > 1
    if counts.keys() <= set(USUAL_SUFFIXES) and not is_mixed:
        return
    suffixes, stems = [], set[str]()
    for suffix in sorted(
        counts, key=lambda kind: (-counts[kind], kind != "wav", kind not in USUAL_SUFFIXES)
    ):
        suffix_stems = {stem_of(name) for name in files if suffix_of(name) == suffix}
        if not suffix_stems <= stems and 10 * len(suffix_stems) > max(counts.values()):
            suffixes.append(suffix)
            stems |= suffix_stems
    findings.settle(suffixes=tuple(suffixes))


def _find_split(findings: Findings) -> None:
    """Folders such as `training` and `testing` are the split. So are such words in all names."""
    recordings = findings.recordings()
    folder_names = {
        name.lower() for recording in recordings for name in recording.name.split("/")[:-1]
    }
    kinds = [
        [*kind, *sorted(name for name in folder_names if _SET.sub("", name) in {*kind} - {name})]
        for kind in (_TRAINING, _TESTING, _VALIDATION)
    ]
    words = [word for kind in kinds for word in kind]
    for in_file in (False, True):
        split_words = {
            names.without_split(recording.name, words, in_file)[1] for recording in recordings
        }
        training, testing, validation = (
            [word for word in kind if word in split_words] for kind in kinds
        )
        # Beside `bus` and `car`, `train` is a label.
        if "" in split_words and not (training and testing and not in_file):
            continue
        if not testing:
            testing, validation = validation, []
        if training and (testing or not in_file):
            findings.settle(training=(*training, *validation), testing=tuple(testing))
            return
    source = findings.arrangement.labels
    if source and source.kind == "list" and not source.column:
        findings.settle(testing=("testing",))
        if len(folders.part_of_split(findings.recordings(), is_test=True)) == len(recordings):
            findings.settle(testing=())
