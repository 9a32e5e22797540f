"""`run`: a config in, a trained student out, with its teacher trained first if need be."""

from dataclasses import replace
from pathlib import Path

import tomli_w
import torch

from lrdata.errors import InputError
from lrdata.files import write_bytes
from lrdata.progress import SILENT, Reporter, duration
from lrtrain.devices import tuned_for
from lrtrain.models.store import load_model
from lrtrain.site import Site
from lrtrain.teacher import sharing
from lrtrain.teacher.guidance import choose_cache, prepare
from lrtrain.train.announce import announce_centers, announce_data, announce_phase, announce_teaching
from lrtrain.train.config import RunConfig
from lrtrain.train.folder import METRICS_FILE, PhaseFolder
from lrtrain.train.loop import train
from lrtrain.train.plan import Plan, make_plan

CONFIG_FILE = "config.toml"
CONFIG_HEADING = b"# The settings of this run, as lrtrain resolved them.\n"


def run(config: RunConfig, reporter: Reporter = SILENT, *, teacher_only: bool = False) -> Path:
    """Train what `config` describes, or carry on where it stopped. Gives the student's model file.

    With `teacher_only` it stops once there is a teacher, and gives that one's file, or `out` if none is needed.
    Under `torchrun`, call it on every rank.
    """
    site = Site.of(config, reporter)
    with torch.random.fork_rng([site.device] if site.device.type == "cuda" else []), tuned_for(site.device):
        plan = make_plan(config, site)
        with site.owning(config.out):
            # Both folders are checked before either is touched.
            folder = PhaseFolder(plan.student, site.ranks)
            if plan.teacher_phase:
                PhaseFolder(plan.teacher_phase, site.ranks)
            if teacher_only:
                return _train_teacher(config, plan, site)
            if folder.finished:
                site.reporter.say(f"{config.out} already holds this run, finished.")
                return folder.model
            site.ranks.by_leader(lambda: _write_config(config))
            plan = _with_trained_teacher(config, _announce(config, plan, folder, site), site)
            teacher, cache = plan.teacher, None
            folder.keep_to(teacher.origin if teacher else None)
            if teacher and config.loss.needs_teacher:
                cache, _ = choose_cache(config, plan.student, teacher, folder.cached, site)
            start = teacher if config.student.from_teacher else plan.start
            guidance = prepare(config, plan.student, teacher, start, cache, bool(folder.step), site)
            train(plan.student, folder, guidance, plan.validation, site)
    return folder.model


def _train_teacher(config: RunConfig, plan: Plan, site: Site) -> Path:
    if not plan.teacher_phase:
        site.reporter.say("This run has no teacher to train.")
        return plan.teacher.origin.file if plan.teacher and plan.teacher.origin else config.out
    site.ranks.by_leader(lambda: _write_config(config))
    announce_data(plan.student.stream.faces, site)
    announce_phase(plan.teacher_phase, sharing.catch_up(plan.teacher_phase, site), None, None, site)
    return sharing.train_once(plan.teacher_phase, plan.validation, site)


def _announce(config: RunConfig, plan: Plan, folder: PhaseFolder, site: Site) -> Plan:
    """Gives the plan with its teacher loaded, if that turns out to be trained already."""
    announce_data(plan.student.stream.faces, site)
    seconds = 0.0
    if plan.teacher_phase:
        teacher_folder = sharing.catch_up(plan.teacher_phase, site)
        if not teacher_folder.finished:
            folder.keep_to(None)
        seconds += announce_phase(plan.teacher_phase, teacher_folder, None, None, site)
        if teacher_folder.finished:
            plan = _with_teacher(config, plan, teacher_folder.model, site)
    elif plan.teacher and plan.teacher.origin:
        site.reporter.say(f"Teacher: {plan.teacher.origin.summary}, from {config.teacher.weights}")
    if plan.start and plan.start.origin:
        site.reporter.say(f"Starting from: {plan.start.origin.summary}, from {config.student.weights}")
    teacher, cache = plan.teacher if config.loss.needs_teacher else None, None
    if teacher:
        cache, reason = choose_cache(config, plan.student, teacher, folder.cached, site)
        seconds += announce_teaching(teacher, plan.student, folder, cache, reason, site)
    start = plan.teacher if config.student.from_teacher else plan.start
    if start and not folder.step and config.head.kind != "softmax" and not (cache and start is teacher):
        seconds += announce_centers(start, plan.student, site)
    seconds += announce_phase(plan.student, folder, start, teacher, site)
    site.reporter.say(f"Estimated time: {duration(seconds)}. Writing to {config.out}; stop at any time, and run again.")
    return plan


def _with_trained_teacher(config: RunConfig, plan: Plan, site: Site) -> Plan:
    if not plan.teacher_phase:
        return plan
    return _with_teacher(config, plan, sharing.train_once(plan.teacher_phase, plan.validation, site), site)


def _with_teacher(config: RunConfig, plan: Plan, file: Path, site: Site) -> Plan:
    return replace(plan, teacher_phase=None, teacher=load_model(file, site.device.type, config.teacher.backbone))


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
