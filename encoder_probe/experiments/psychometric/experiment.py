"""`stage=psychometric`: the spoken thresholds, and for a local model the mirror's and the trace's."""

from pathlib import Path
from typing import TYPE_CHECKING, Self

from encoder_probe.console import say
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.psychometric.asking import run_staircases
from encoder_probe.experiments.psychometric.baselines import BASELINES
from encoder_probe.experiments.psychometric.config import Design, PsychometricSettings
from encoder_probe.experiments.psychometric.tracks import MIRROR, SPOKEN, Method, all_trials, tracks_of
from encoder_probe.experiments.vlm_base.reply_experiment import ReplyExperiment
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.vlm.asker import Asker
from encoder_probe.models.vlm.options import AskOptions, GenerationOptions
from encoder_probe.stage.monitor import Monitor, PartMonitor
from encoder_probe.stimuli.discs.trials import PROMPTS
from encoder_probe.store.records import Status
from encoder_probe.store.replies import all_replies, failures_file, read_lines, read_replies, replies_file
from encoder_probe.store.result import Arrays, Result, array_hash
from encoder_probe.store.study import slug

if TYPE_CHECKING:
    import xarray as xr


class PsychometricExperiment(ReplyExperiment):
    settings: PsychometricSettings
    baselines, reply_folders = BASELINES, ("replies", "mirror", "trace")

    @property
    def design(self) -> Design:
        return Design.parse(self.study.settings() or self.shared)

    def check(self) -> None:
        super().check()
        tracks_of(self.design)  # refuses a reference outside the gamut
        for name in self.reply_folders:
            self.study.check_free(f"{self.study.stage}-{name}")
        if not self.study.settings() and all_replies(self.study):
            raise ProbeError(f"{self.study.out} has replies from unknown settings. Choose another out.")

    def stimuli_hash(self) -> str:
        tracks = list(tracks_of(self.design).values())
        image, prompt = tracks[0].image(0, 0, "left")[::7, ::7], list(PROMPTS[self.design.task].encode())
        return array_hash(image, prompt, *(each.ladder.discs for each in tracks))

    def _file(self, kind: str, label: str) -> Path:
        return self.study.out / f"{self.study.stage}-{kind}" / f"{slug(label)}.{'npz' if kind == 'trace' else 'jsonl'}"

    def _left(self, method: Method, label: str) -> int:
        """Trials."""
        design, replies = self.design, read_replies(self._file("mirror" if method is MIRROR else "replies", label))
        return sum(design.trials - len(each) for each in all_trials(design, method, replies).values())

    def _trace(self, label: str) -> Arrays:
        return found.arrays if (found := Result.read(self._file("trace", label))) else {}

    def _untraced(self, label: str) -> list[str]:
        traced = self._trace(label)
        return [name for name in tracks_of(self.design) if f"{name} right" not in traced]

    def _is_complete(self, label: str, *, trace: bool) -> bool:
        is_local = bool(next(iter(self.replies(label).values()), {}).get("identity"))
        is_left = is_local and (self._left(MIRROR, label) or (trace and self._untraced(label)))
        return not (is_left or self._left(SPOKEN, label))

    def has_result(self, label: str) -> bool:
        return self._is_complete(label, trace=bool(self._wanted(label)["selection"]))

    def is_done(self, model: ModelSpec) -> bool:
        self.asker(model)  # refuses other settings or weights
        return self._is_complete(model.label, trace=self.settings.psychometric.trace)

    def status(self, label: str) -> Status:
        status, total = super().status(label), len(tracks_of(self.design)) * self.design.trials
        return Status(
            status.state, f"{status.detail} [{total - self._left(SPOKEN, label)} of {total} answered]".strip()
        )

    def _note_wanted(self, model: ModelSpec) -> None:
        selection = self.settings.selection() if model.backend == "hf" else {}
        self._want(model.label, {"selection": selection})

    def _requests(self, model: ModelSpec) -> str:
        design, label = self.design, model.label
        tracks = len(tracks_of(design))
        told = f"{self._left(SPOKEN, label)} requests to make, of {tracks} thresholds × {design.trials} trials"
        if model.backend != "hf":
            return told
        for_trace = len(self._untraced(label)) * (2 * design.trials + 3) * self.settings.psychometric.trace
        return f"{told}, and {2 * self._left(MIRROR, label) + for_trace} more forward passes"

    def prepare(self) -> None:
        for model in [model for model in self.models if not self.is_done(model)]:
            say(f"{model.label}: {self._requests(model)}.", error=True)
        for model in self.models:
            self._note_wanted(model)

    def run(self, model: ModelSpec, monitor: Monitor) -> None:
        self._note_wanted(model)
        spoken = self.asker(model)
        run_staircases(self.design, SPOKEN, spoken, monitor.progress)
        if model.backend != "hf":
            return
        by_options = self.settings.model_copy(update={"generation": GenerationOptions(mode="options")})
        mirror = Asker(model, by_options, self._file("mirror", model.label), hashes=self.study.hashes)
        mirror.load, mirror.first = spoken.load, spoken.first  # one model, whose identity the first reply has
        run_staircases(self.design, MIRROR, mirror, monitor.progress)
        if self.settings.psychometric.trace:
            self._run_trace(model.label, spoken, by_options, monitor)

    def _run_trace(self, label: str, spoken: Asker, options: AskOptions, monitor: Monitor) -> None:
        from encoder_probe.experiments.psychometric.trace import Tracer
        from encoder_probe.models.vlm.hf_backend import HfBackend

        backend, arrays, left = (
            HfBackend(spoken.load(needs_images=True), options),
            self._trace(label),
            self._untraced(label),
        )
        spoken.check_identity(**backend.identity)
        self._file("trace", label).parent.mkdir(exist_ok=True)
        for place, name in enumerate(left):
            progress = PartMonitor(monitor, name, place, len(left)).progress
            found = Tracer(backend).trace(tracks_of(self.design)[name], self.design.trials, progress)
            arrays[f"{name} right"], arrays[f"{name} shuffled"] = found
            Result(arrays, {}).save(self._file("trace", label))

    def _add_replies(self, source: Self, label: str) -> None:
        """Two runs of a staircase may have parted ways, so they cannot be joined."""
        if self._left(SPOKEN, label) > source._left(SPOKEN, label):
            raise ProbeError(f"{label} has got further there than here. Remove or rename one of the two rows.")

    def collect(self) -> "xr.Dataset | None":
        from encoder_probe.experiments.psychometric.cube import Row, build_cube
        from encoder_probe.store.cubes import previous_cube

        replies = {label: lines for label, lines in all_replies(self.study).items() if not self._left(SPOKEN, label)}
        previous = previous_cube(self.study.cube)
        rows = {
            label: Row(
                replies[label],
                {} if self._left(MIRROR, label) else read_replies(self._file("mirror", label)),
                {} if self._untraced(label) else self._trace(label),
                read_lines(failures_file(replies_file(self.study, label))),
            )
            for label in replies
        }
        return build_cube(self.design, rows, previous) if rows else None

    def warnings(self, cube: "xr.Dataset") -> list[str]:
        in_half = cube.model.values[cube.precision.isin(["fp16", "bf16"]).values]
        return super().warnings(cube) + [
            f"{label} ran in half precision, whose rounding can decide thresholds under about 1 ΔE00. Use fp32."
            for label in in_half
        ]
