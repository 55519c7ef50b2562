"""One set of synthetic clips, saved in each of the ways in which people keep recordings."""

import json

import numpy as np
import pandas as pd

RATE, SAMPLES, AXES = 100, 32, ("ax", "ay", "az")
EPOCH_NS = 1_700_000_000 * 10**9


def clips(count=6, seed=0):
    """Each clip's label, number and readings. The labels take turns, as in a real session."""
    rng, times = np.random.default_rng(seed), np.arange(SAMPLES)[:, None]
    return [
        (label, k, (size * np.sin(times / 2 + rng.uniform(0, 6, 3)) + [0, 0.5, 4]).round(3))
        for k in range(1, count + 1)
        for label, size in (("wave", 2 + rng.random()), ("idle", 0.5 + rng.random()))
    ]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def lines(values, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in values)


def table(values, header=AXES):
    return lines([header, *values])


def timed(values, start=0.0, step=1 / RATE):
    return [[round(start + k * step, 9), *row] for k, row in enumerate(values)]


def named(pattern, content=table):
    """The layout with a file for each clip."""

    def save(folder, clips):
        for label, k, values in clips:
            write(folder / pattern.format(label=label, k=k), content(values))

    return save


def for_each_label(content, suffix=".csv"):
    def save(folder, clips):
        for name in ("wave", "idle"):
            write(folder / (name + suffix), content([v for label, _, v in clips if label == name]))

    return save


def by_library(suffix, writer):
    def save(folder, clips):
        for label, k, values in clips:
            (folder / label).mkdir(parents=True, exist_ok=True)
            writer(folder / label / f"{k}{suffix}", values)

    return save


def sample(values):
    sensors = [{"name": name, "units": "N/A"} for name in AXES]
    payload = {"interval_ms": 1000 / RATE, "sensors": sensors, "values": values.tolist()}
    return {"protected": {"ver": "v1", "alg": "none"}, "signature": "0", "payload": payload}


def cbor_sample(values):
    import cbor2

    return cbor2.dumps(sample(values))


def edge_impulse(suffix, content):
    """The files' names do not tell the labels, so `info.labels` must."""

    def save(folder, clips):
        files = []
        for number, (label, _, values) in enumerate(clips):
            write(folder / "training" / (name := f"sample.{number}{suffix}"), content(values))
            kind = {"type": "label", "label": label}
            files.append({"path": name, "category": "training", "label": kind})
        write(folder / "training" / "info.labels", json.dumps({"version": 1, "files": files}))

    return save


def listed(folder, clips):
    rows = [(f"{number}.csv", label, "x") for number, (label, _, _) in enumerate(clips)]
    for (name, *_), (_, _, values) in zip(rows, clips, strict=True):
        write(folder / "clips" / name, table(values))
    write(folder / "meta" / "labels.csv", table(rows, ("file", "category", "remark")))


def sensor_logger(folder, clips):
    for label, k, values in clips:
        session = folder / f"{label}-2024-03-0{k % 9 + 1}_10-{k:02}-00"
        for sensor, part in (("Accelerometer", values[:, :2]), ("Gyroscope", values[:, 2:])):
            rows = [[EPOCH_NS + n * 10**7, *row] for n, row in enumerate(timed(part))]
            header = ("time", "seconds_elapsed", *"xy"[: part.shape[1]])
            write(session / f"{sensor}.csv", table(rows, header))
        write(session / "Metadata.csv", "version,device name,platform\n3,Pixel,android\n")
        write(session / "Annotation.csv", "")


def phyphox(folder, clips):
    for label, k, values in clips:
        header = ['"Time (s)"', *(f'"{axis}"' for axis in AXES)]
        write(folder / label / str(k) / "Raw Data.csv", table(timed(values), header))
        write(
            folder / label / str(k) / "meta" / "device.csv", '"property","value"\n"version","1"\n'
        )


def sensor_in_name(folder, clips):
    named("{label}_{k}_acc.txt", lambda values: lines(values[:, :2], " "))(folder, clips)
    named("{label}_{k}_gyro.txt", lambda values: lines(values[:, 2:], " "))(folder, clips)


def one_file(name, content):
    return lambda folder, clips: write(folder / name, content(clips))


def ts(clips):
    rows = (":".join([*lines(values.T).split(), label]) for label, _, values in clips)
    head = "# A comment\n@problemName p\n@timeStamps false\n@classLabel true idle wave\n@data\n"
    return head + "\n".join(rows) + "\n"


def npz(folder, clips):
    folder.mkdir(exist_ok=True)
    labels, _, values = zip(*clips, strict=True)
    np.savez(folder / "all.npz", X=np.array(values).transpose(0, 2, 1), y=labels)


def npy_pair(folder, clips):
    folder.mkdir(exist_ok=True)
    np.save(folder / "X.npy", [values for _, _, values in clips])
    np.save(folder / "y.npy", [label for label, _, _ in clips])


def lecroy(clips):
    """Each capture's times start again."""
    head = "LECROYWR,1,Waveform\nSegment,TrigTime,Since\n#1,01-Jan-2020 10:00:00,0\nTime,a,b,c\n"
    return head + "".join(lines(timed(values, -0.1)) for values in clips)


def mat(path, values):
    from scipy.io import savemat

    savemat(path, {"log": dict(zip(AXES, values.T, strict=True)), "fs": RATE, "note": "text"})


def tdms(path, values):
    from nptdms import ChannelObject, TdmsWriter

    with TdmsWriter(path) as writer:
        channels = zip(AXES, values.T.copy(), strict=True)
        writer.write_segment([ChannelObject("g", *c, {"wf_increment": 0.01}) for c in channels])


def lvm_segment(values, second=0):
    head = [
        ["Channels", 3],
        ["Time", *[f"10:00:{second:05.2f}"] * 3],
        ["X_Dimension", *["Time"] * 3],
        ["X0", *["0.0E+0"] * 3],
        ["Delta_X", *[0.01] * 3],
        ["***End_of_Header***"],
        ["X_Value", *AXES, "Comment"],
    ]
    return "\t\n" + lines([*head, *(["", *row] for row in values)], "\t").replace(".", ",")


def lvm(clips, pause=2):
    head = "LabVIEW Measurement\t\nSeparator\tTab\nDecimal_Separator\t,\n***End_of_Header***\t\n"
    return head + "".join(lvm_segment(values, k * pause) for k, values in enumerate(clips))


def rigol(values):
    head = "X,CH1,CH2,CH3,Start,Increment,\nSequence,Volt,Volt,Volt,-1.0e-01,1.000000e-02\n"
    return head + lines([k, *row, ""] for k, row in enumerate(values))


def rigol_dho(values):
    return "CH1V,CH2V,CH3V,t0 =-1.0e-01, tInc = 1.0e-02,\n" + lines([*r, "", ""] for r in values)


def siglent(values):
    head = "Record Length,Analog:32\nSample Interval,CH1:0.010000 CH2:0.010000 CH3:0.010000\n"
    head += "Vertical Units,CH1:V CH2:V CH3:V\nSource,CH1,CH2,CH3\nSecond,Value,Value,Value\n"
    return head + lines(timed(values, -0.1))


def keysight(values):
    return "x-axis,1,2,3\nsecond,Volt,Volt,Volt\n" + lines(timed(values, -0.1))


def tektronix(values):
    """Its times are rounded so far that they show no rate."""
    head = "Model,MSO54\nVertical Units,V,,Vertical Units,V,,Vertical Units,V\n"
    head += "Sample Interval,1.0e-02,,Sample Interval,1.0e-02\n,,,\nTIME,CH1,CH2,CH3\n"
    return head + lines([f"{t:.1f}", *row] for t, *row in timed(values, -4))


def tektronix_tds(folder, clips):
    """A file for each channel, with the settings beside the first readings."""
    for label, k, values in clips:
        for n, channel in enumerate(values.T, 1):
            settings = [("Record Length", "3.2e+01"), ("Sample Interval", "1.0e-02"), ("", "")]
            settings += [("Source", f"CH{n}"), ("Vertical Units", "V"), *[("", "")] * SAMPLES]
            rows = zip(settings, timed(channel[:, None]), strict=False)
            content = lines([*setting, "", *row, ""] for setting, row in rows)
            write(folder / label / f"ALL{k:04}" / f"F{k:04}CH{n}.CSV", content)


def picoscope(values):
    return "Time,Channel A,Channel B,Channel C\n(ms),(V),(V),(V)\n\n" + lines(timed(values, 0, 10))


def arduino(clips):
    return "ax,ay,az\r\n" + "".join(
        lines(values).replace("\n", "\r\n") + "\r\n" for values in clips
    )


def metawear(folder, clips):
    for label, k, values in clips:
        for sensor, part in (("Accel_100.0Hz", values[:, :2]), ("Gyro_200.0Hz", values[:, 2:])):
            header = ("time [s]", *"xy"[: part.shape[1]])
            write(folder / label / f"{k}_{sensor}_1.5.csv", table(timed(part), header))


def tdms_of_sensors(path, values):
    from nptdms import ChannelObject, TdmsWriter

    with TdmsWriter(path) as writer:
        groups = zip(("Accelerometer", "Gyroscope", "Magnetometer"), values.T.copy(), strict=True)
        writer.write_segment([ChannelObject(g, "x", v, {"wf_increment": 0.01}) for g, v in groups])


def one_hot(folder, clips):
    folder.mkdir(exist_ok=True)
    np.save(folder / "train_data.npy", [values for _, _, values in clips])
    np.save(folder / "train_labels.npy", [[y == "idle", y == "wave"] for y, _, _ in clips])


def clips_last(folder, clips):
    from scipy.io import savemat

    folder.mkdir(exist_ok=True)
    labels, _, values = zip(*clips, strict=True)
    savemat(folder / "all.mat", {"X": np.stack(values, -1), "y": np.array(labels, object)})


PLAIN = named("{label}/{k}.csv")
# Those that need `--rate`, and those that state their rate.
UNTIMED = {
    "name and dot": named("{label}.{k}.csv"),
    "name and number": named("{label}_{k:02}.csv"),
    "name joined to number": named("{label}{k}.csv"),
    "number and name": named("{k}-{label}.csv"),
    "deeper folder": named("export/raw/{label}/{k}.csv"),
    "training folder": named("training/{label}/{k}.csv"),
    "training set": named("Training Set/{label}/{k}.csv"),
    "numbered columns": named("{label}/{k}.csv", lambda values: table(values, range(3))),
    "comments": for_each_label(lambda clips: "".join("# Next\n" + lines(v) for v in clips)),
    "clips last": clips_last,
    "list of labels": listed,
    "empty lines": for_each_label(arduino),
    "dashes": for_each_label(lambda clips: "".join("\n-,-,-\n" + lines(v) for v in clips), ".txt"),
    "repeated headers": for_each_label(lambda clips: "".join(map(table, clips))),
    "nanoedge": named("{label}_{k}.csv", lambda values: lines([values.ravel()], " ")),
    "labelled lines": one_file("a.csv", lambda c: lines([*v.ravel(), y] for y, _, v in c)),
    "ts": one_file("p.ts", ts),
    "sensor in name": sensor_in_name,
    "npy": by_library(".npy", np.save),
    "npz": npz,
    "npy pair": npy_pair,
    "parquet": by_library(".parquet", lambda p, v: pd.DataFrame(v, columns=AXES).to_parquet(p)),
}
TIMED = {
    "edge impulse json": edge_impulse(".json", lambda values: json.dumps(sample(values))),
    "edge impulse cbor": edge_impulse(".cbor", cbor_sample),
    "edge impulse csv": edge_impulse(
        ".csv", lambda v: table(timed(v, 0, 10), ("timestamp", *AXES))
    ),
    "sensor logger": sensor_logger,
    "metawear": metawear,
    "tdms of sensors": by_library(".tdms", tdms_of_sensors),
    "stamps that start again": for_each_label(
        lambda clips: table([row for v in clips for row in timed(v)], ("time [s]", *AXES))
    ),
    "phyphox": phyphox,
    "gaps": for_each_label(
        lambda c: table([r for k, v in enumerate(c) for r in timed(v, 5 * k)], ("t [s]", *AXES))
    ),
    "mat": by_library(".mat", mat),
    "tdms": by_library(".tdms", tdms),
    "lvm": for_each_label(lvm, ".lvm"),
    "lecroy": for_each_label(lecroy),
    "tektronix tds": tektronix_tds,
    **{
        scope.__name__: named("{label}/{k}.csv", scope)
        for scope in (rigol, rigol_dho, siglent, keysight, tektronix, picoscope)
    },
}
