"""Draws the manual's pictures of synthetic signals: `python docs/pictures/signals.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from scipy import signal

from lnn_hw.demos import vibration

BLUE, ORANGE, GREY = "tab:blue", "tab:orange", "0.4"


def motor(rng: np.random.Generator) -> Figure:
    figure, axes = plt.subplots(2, 4, sharey="row", figsize=(8, 3.4))
    for (wave, spectrum), label in zip(axes.T, vibration.LABELS, strict=True):
        x = vibration.recording(label, 4 * vibration.RATE, rng)
        wave.plot(np.arange(256) * 1000 / vibration.RATE, x[:256])
        wave.set(title=label, xlabel="ms")
        spectrum.semilogy(*signal.welch(x / x.std(), vibration.RATE, nperseg=256))
        spectrum.set(xlabel="Hz")
    axes[0, 0].set(ylabel="x (counts)")
    axes[1, 0].set(ylabel="relative power")
    return figure


def fan(rng: np.random.Generator) -> Figure:
    figure, (wave, spectrum) = plt.subplots(1, 2, figsize=(8, 2.4))
    time = np.arange(30_000) / 2000
    for label, whine, colour in (("worn", 0.2, ORANGE), ("healthy", 0, BLUE)):
        x = np.sin(2 * np.pi * 50 * time) + whine * np.sin(2 * np.pi * 700 * time)
        x += rng.normal(0, 0.1, len(time))
        wave.plot(1000 * time[:120], x[:120], color=colour)
        spectrum.semilogy(*signal.welch(x, 2000), color=colour, label=label)
    wave.set(xlabel="ms", ylabel="x")
    spectrum.set(xlabel="Hz", ylabel="power")
    spectrum.legend()
    return figure


def trigger(rng: np.random.Generator) -> Figure:
    figure, (wave, smooth) = plt.subplots(2, sharex=True, figsize=(8, 3.4))
    time, x = np.arange(1600), rng.normal(0, 12, 1600)
    for start, gain in ((150, 700), (750, 400), (830, 550)):
        since = (time - start).clip(0)
        x += gain * np.sin(0.67 * since) * np.exp(-since / 19)
    level = signal.lfilter([1 / 8], [1, -7 / 8], abs(x))
    wave.plot(x)
    smooth.plot(level)
    smooth.axhline(42, color=GREY, linestyle="--")
    smooth.text(1590, 52, "threshold", ha="right")
    for top in (level[:700].argmax(), 700 + level[700:].argmax()):
        smooth.plot(top, level[top], "o", color=ORANGE)
        smooth.axvspan(top, top + 256, color=ORANGE, alpha=0.15)
        smooth.axvline(top + 256, color=ORANGE)
        smooth.text(top + 128, 150, "dead time", ha="center")
        smooth.text(top + 266, 150, "result")
    wave.set(ylabel="x (counts)")
    smooth.set(xlabel="sample", ylabel="level")
    return figure


def clips(rng: np.random.Generator) -> Figure:
    figure, axes = plt.subplots(figsize=(8, 2.2))
    time, x = np.linspace(0, 1, 75), rng.normal(0, 0.02, 880)
    for start, label, swings in ((160, "wave", 2), (405, "shake", 6), (650, "wave", 2)):
        x[start : start + 75] += np.sin(2 * np.pi * swings * time) * np.sin(np.pi * time)
        axes.axvspan(start, start + 90, color=ORANGE, alpha=0.15)
        axes.axvline(start + 90, color=ORANGE)
        axes.text(start + 96, 0.7, f"result: {label}")
    axes.plot(x)
    axes.set(xlabel="sample", ylabel="x")
    return figure


def schedules(rng: np.random.Generator) -> Figure:
    figure, axes = plt.subplots(3, sharex=True, figsize=(8, 3.2))
    time = np.arange(512)
    steady = np.sin(time / 2)
    gesture = np.sin(time / 12) * np.sin(np.pi * time / 512) ** 4
    knocks = sum(steady * (time > at) * np.exp(-abs(time - at) / 8) for at in (50, 170, 400))
    for row, title, x, results in (
        (axes[0], "Blocks: every 64", steady, time[63::64]),
        (axes[1], "A clip: every recording", gesture, [511]),
        (axes[2], "Events: labels mark events", knocks, [90, 210, 440]),
    ):
        row.plot(x + rng.normal(0, 0.03, 512))
        row.vlines(results, -1.2, 1.2, color=ORANGE, linewidth=2)
        row.set(title=title, yticks=[])
    axes[2].set(xlabel="sample")
    return figure


def fuzzy(rng: np.random.Generator) -> Figure:
    figure, (heat, speed) = plt.subplots(1, 2, sharey=True, figsize=(8, 2.4))
    heat.plot([0, 15, 25, 40], [1, 1, 0, 0], label="cold")
    heat.plot([0, 15, 25, 40], [0, 0, 1, 1], label="hot")
    heat.axvline(22, color=GREY, linestyle="--")
    heat.plot([22, 22], [0.3, 0.7], "o", color=GREY)
    y = np.linspace(0, 100, 1001)
    slow, fast = np.interp(y, [0, 20, 50], [0, 1, 0]), np.interp(y, [40, 80], [0, 1])
    implied = np.maximum(slow.clip(max=0.3), fast.clip(max=0.7))
    speed.plot(y, slow, label="slow")
    speed.plot(y, fast, label="fast")
    speed.fill_between(y, implied, color="0.85")
    speed.axvline(np.average(y, weights=implied), color=GREY, linestyle="--", label="centroid")
    heat.set(xlabel="heat (degC)", ylabel="membership")
    speed.set(xlabel="fan (percent)")
    heat.legend(loc="center left")
    speed.legend(loc="lower right")
    return figure


def pulses(rng: np.random.Generator) -> Figure:
    figure, axes = plt.subplots(figsize=(8, 2.4))
    time = np.maximum(np.arange(64) - 7.5, 0)
    for label, slow, colour in (("gamma", 0.03, BLUE), ("neutron", 0.07, ORANGE)):
        tails = (1 - slow) * np.exp(-time / 2.5) + slow * np.exp(-time / 22)
        pulse = 2000 * (1 - np.exp(-time / 0.7)) * tails
        counts = 100 + pulse + rng.normal(0, np.sqrt(9 + pulse))
        axes.semilogy(counts, ".-", color=colour, label=label)
    axes.axhline(150, color=GREY, linestyle="--", label="trigger level")
    axes.set(xlabel="sample", ylabel="ch0 (counts)")
    axes.legend()
    return figure


if __name__ == "__main__":
    plt.rcParams.update(
        {"figure.constrained_layout.use": True, "font.size": 9, "lines.linewidth": 1}
    )
    for draw in (motor, fan, trigger, clips, schedules, fuzzy, pulses):
        draw(np.random.default_rng(0)).savefig(Path(__file__).with_name(f"{draw.__name__}.png"))
