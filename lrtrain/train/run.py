"""`run`: a config in, a trained student out, with its teacher trained first if need be."""

import os
from pathlib import Path
from typing import Any

import tomli_w
import torch
import xxhash

from lrdata.errors import InputError
from lrdata.files import exclusive, sha256, write_bytes
from lrdata.progress import SILENT, Reporter, duration
from lrdata.shards.reader import ShardReader
from lrdata.workers import available_cores
from lrtrain.data.order import Order
from lrtrain.data.stream import Stream
from lrtrain.devices import describe, pick_device
from lrtrain.models.architectures import BACKBONES, Architecture
from lrtrain.models.store import load_model, model_file
from lrtrain.train.config import LossConfig, RunConfig, Schedule
from lrtrain.train.estimate import seconds_per_step
from lrtrain.train.folder import METRICS_FILE, PhaseFolder
from lrtrain.train.loop import train
from lrtrain.train.phase import FREE_KEYS, Phase

CONFIG_FILE = "config.toml"
CONFIG_HEADING = b"# The settings of this run, as lrtrain resolved them.\n"


def run(config: RunConfig, reporter: Reporter = SILENT) -> Path:
    """Train what `config` describes, or carry on where it stopped. Gives the student's model file."""
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise InputError("lrtrain runs as one process on one device; start it without torchrun")
    device, reader = pick_device(config.device), ShardReader(config.data.shards)
    workers = config.data.workers
    if workers is None:
        workers = min(available_cores() - 1, 8) if device.type == "cuda" else 0

    teacher, teacher_phase = None, None
    taught_by: dict[str, Any] | None = None
    if config.loss.needs_teacher and config.teacher.weights:
        teacher = load_model(config.teacher.weights, device.type)
        taught_by = {"weights": {"sha256": sha256(model_file(config.teacher.weights))}}
    elif config.loss.needs_teacher:
        teacher_phase = _teacher_phase(config, reader)
        taught_by = {**teacher_phase.mathematics["teacher"], "steps": teacher_phase.steps}
    student_phase = _student_phase(config, reader, taught_by)

    with exclusive(config.out), torch.random.fork_rng([device] if device.type == "cuda" else []):
        # Both folders are checked before either is touched.
        student_folder = PhaseFolder(student_phase)
        teacher_folder = PhaseFolder(teacher_phase) if teacher_phase else None
        if student_folder.finished:
            reporter.say(f"{config.out} already holds this run, finished.")
            return student_folder.model
        _write_config(config)

        manifest = reader.manifest
        reporter.say(f"Shards: {reader.folder}, {len(reader):,} faces of {manifest.classes:,} people")
        reporter.say(f"Device: {describe(device)}")
        seconds, teaching = 0.0, teacher.architecture if teacher else None
        if teacher_phase and teacher_folder:
            seconds += _announce(teacher_phase, teacher_folder, None, device, reporter)
            teaching = teacher_phase.architecture
        elif teaching:
            reporter.say(f"Teacher: {teaching.name}, from {config.teacher.weights}")
        seconds += _announce(student_phase, student_folder, teaching, device, reporter)
        reporter.say(f"Estimated time: {duration(seconds)}. Writing to {config.out}; stop at any time, and run again.")

        if teacher_phase and teacher_folder:
            if not teacher_folder.finished:
                train(teacher_phase, teacher_folder, None, device, workers, reporter)
            teacher = load_model(teacher_folder.model, device.type)
        train(student_phase, student_folder, teacher, device, workers, reporter)
    return student_folder.model


def _teacher_phase(config: RunConfig, reader: ShardReader) -> Phase:
    schedule = config.teacher.train
    mathematics = {
        "seed": config.seed,
        "data": {"shards": {"checksum": _digest([shard.hr_xxh128 for shard in reader.manifest.shards])}},
        "teacher": {"backbone": config.teacher.backbone, "train": schedule.model_dump(exclude=FREE_KEYS)},
    }
    stream = Stream(reader, _order(reader, schedule, 1.0, config.seed, "teacher.train"), with_hr=False)
    architecture, loss = BACKBONES[config.teacher.backbone], LossConfig(feature=0, attention=0)
    return Phase("teacher", config.out / "teacher", architecture, schedule, loss, stream, mathematics)


def _student_phase(config: RunConfig, reader: ShardReader, taught_by: dict[str, Any] | None) -> Phase:
    checksum = _digest([shard.xxh128 for shard in reader.manifest.shards])
    mathematics = {
        "seed": config.seed,
        "data": {"shards": {"checksum": checksum}, "hr_share": config.data.hr_share},
        "teacher": taught_by,
        "student": config.student.model_dump(),
        "loss": config.loss.model_dump(),
        "train": config.train.model_dump(exclude=FREE_KEYS),
    }
    order = _order(reader, config.train, config.data.hr_share, config.seed, "train")
    stream = Stream(reader, order, with_hr=config.loss.needs_teacher)
    architecture = BACKBONES[config.student.backbone]
    return Phase("student", config.out, architecture, config.train, config.loss, stream, mathematics)


def _order(reader: ShardReader, schedule: Schedule, hr_share: float, seed: int, key: str) -> Order:
    if schedule.batch_size > len(reader):
        raise InputError(f"{key}.batch_size is {schedule.batch_size}, but {reader.folder} holds {len(reader)} samples")
    if hr_share < 1 and not reader.manifest.views:
        raise InputError(f"{reader.folder} holds no degraded views; set data.hr_share=1, or use another recipe")
    return Order(len(reader), reader.manifest.views, schedule.batch_size, hr_share, seed)


def _digest(checksums: list[str]) -> str:
    return xxhash.xxh3_64_hexdigest("".join(checksums).encode())


def _write_config(config: RunConfig) -> None:
    path = config.out / CONFIG_FILE
    is_ours = (
        path.read_bytes().startswith(CONFIG_HEADING) if path.exists() else not (config.out / METRICS_FILE).exists()
    )
    if not is_ours:
        raise InputError(
            f"{config.out} holds a {CONFIG_FILE} or {METRICS_FILE} that lrtrain did not write; choose another out"
        )
    write_bytes(path, CONFIG_HEADING + tomli_w.dumps(config.model_dump(mode="json", exclude_none=True)).encode())


def _announce(
    phase: Phase, folder: PhaseFolder, teacher: Architecture | None, device: torch.device, reporter: Reporter
) -> float:
    """Say what a phase will do, and give the seconds that it should take."""
    title = f"{phase.name.capitalize()}: {phase.architecture.name}"
    if folder.finished:
        reporter.say(f"{title}, already trained")
        return 0
    seconds = (phase.steps - folder.step) * seconds_per_step(phase, teacher, device)
    order = phase.stream.order
    weights = phase.loss.model_dump(exclude={"reduction"})
    terms = " + ".join(f"{weight:g} {name}" for name, weight in weights.items() if weight)
    resuming = f", resuming after step {folder.step:,}" if folder.step else ""
    reporter.say(
        f"{title}, {phase.steps:,} steps of {order.batch_size} ({phase.steps / order.steps_per_epoch:.3g} epochs)"
        f"{resuming}, {order.hr_share:.0%} HR, loss {terms}: about {duration(seconds)}"
    )
    return seconds
