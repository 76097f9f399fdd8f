"""The steps of `dehaze adapt`. Each stores its result in the work directory, so a job resumes."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
from rich.progress import Progress

from dehaze.data.build.layout import MANIFEST_NAME, load_existing_manifest
from dehaze.data.build.rgbd_recording import RgbdBagRecording
from dehaze.data.build.selection import ExtractSettings
from dehaze.data.recordings import find_recordings, format_errors
from dehaze.data.splits import sample_evenly
from dehaze.errors import DehazeError
from dehaze.evaluation.report import write_html_report, write_json
from dehaze.inference.model_card import load_model
from dehaze.io.images.files import read_rgb
from dehaze.io.replacement import OutputExistsError
from dehaze.storage import Document, list_entries, write_document
from dehaze.training.adaptation.comparison import AdaptationResult, evaluate_adapted_model
from dehaze.training.adaptation.frame_search import FrameSearchResult, search_recordings
from dehaze.training.adaptation.scene_type import SceneType, classify_scene
from dehaze.training.adaptation.split import DatasetSplit, format_selection_summary, split_frames
from dehaze.training.adaptation.training_set import (
    build_recipe,
    group_by_source,
    write_training_set,
)
from dehaze.training.model_output import ModelOutput
from dehaze.training.trainer import train

_MADE_BY = "dehaze adapt"
_CLASSIFIED_FRAME_COUNT = 50
_MAX_MINUTES = 1e6


class AdaptationManifest(Document, kw_only=True):
    format: int = 1
    made_by: str = _MADE_BY
    input_digest: str = msgspec.field(default="", name="plan")
    """A hash of the frames, the model and the options with which training started."""


@dataclass(frozen=True, kw_only=True)
class AdaptationRequest:
    inputs: list[Path]
    output: Path
    selection: ExtractSettings
    """Its `model` is also the base model to fine-tune."""
    minutes: float
    scene_type: SceneType | None = None
    """If None, it is classified from the frames."""
    overwrite: bool = False
    workers: int = 0


def compute_input_digest(results: list[FrameSearchResult], scene_type: SceneType) -> str:
    """Hash the inputs of training. Each cache directory's name is a hash of its own inputs."""
    directories = [result.directory for result in results]
    # Manifests and journals store this digest, so the text, including "Place", must not change.
    key = f"({directories!a}, <Place.{scene_type.name}: {scene_type.value!r}>)"
    return hashlib.sha256(key.encode()).hexdigest()


class AdaptationJob:
    """Selects frames, fine-tunes a model, and compares it with the base model.

    Args:
        request: The inputs and options.
        create_progress: Creates the progress display of one step.

    Raises:
        DehazeError: The request is invalid, or the output may not be replaced.
    """

    def __init__(self, request: AdaptationRequest, create_progress: Callable[[], Progress]) -> None:
        output = request.output
        self._request = request
        self._create_progress = create_progress
        self._base_name = request.selection.model
        self.work_directory = output.with_name(f"{output.stem}-adapt")
        self._cache_directory = self.work_directory / "found"
        self._run_directory = self.work_directory / "run"
        self.notes: list[str] = []
        self.failures: list[str] = []
        base_model = load_model(self._base_name)
        self._output = ModelOutput(output, request.overwrite)
        if not 0 < request.minutes < _MAX_MINUTES:
            raise DehazeError(f"--minutes must be a number above 0, not {request.minutes}")
        if not base_model.card.training or base_model.card.head != "maps":
            raise DehazeError(
                f"--model {self._base_name} cannot be adapted: it is not a trained maps model"
            )
        if output.resolve() == base_model.path.with_suffix(".onnx").resolve():
            raise DehazeError(f"{output} is the base model: give -o another name")
        existing = load_existing_manifest(self.work_directory, AdaptationManifest, _MADE_BY)
        self._manifest = existing or AdaptationManifest()
        self._check_output()

    def _check_output(self) -> None:
        input_digest = self._manifest.input_digest
        try:
            self._output.check_replaceable({input_digest})
        except OutputExistsError:
            if not (input_digest and (self._run_directory / "best.safetensors").is_file()):
                raise
            # A model without a journal entry is this job's if the run exports to identical files.
            self._output.export_model(str(self._run_directory), {input_digest})

    def _log_note(self, note: str) -> None:
        self.notes.append(note)
        print(note, flush=True)

    def _select_frames(self) -> tuple[list[FrameSearchResult], DatasetSplit]:
        settings = self._request.selection
        paths = self._request.inputs
        # Other jobs' work directories hold copies of frames, some with synthetic haze.
        work_directories = [
            manifest.parent for path in paths for manifest in path.glob(f"*-adapt/{MANIFEST_NAME}")
        ]
        inputs = find_recordings(
            paths,
            lambda bag_paths: RgbdBagRecording(bag_paths, settings),
            [self.work_directory, *work_directories],
        )
        write_document(self.work_directory / MANIFEST_NAME, self._manifest)
        with self._create_progress() as progress:
            results = search_recordings(inputs, self._cache_directory, settings, progress)
        if inputs.failures:
            self.failures = inputs.failures
            self._log_note(f"Some inputs could not be read: {format_errors(inputs.failures)}.")
        split = split_frames(results, self._cache_directory)
        self._log_note(f"{format_selection_summary(results)}.")
        if depth_errors := [result.depth_error for result in results if result.depth_error]:
            self._log_note(f"Some frames are used without depth: {format_errors(depth_errors)}.")
        return results, split

    def _prepare_run(self, results: list[FrameSearchResult], scene_type: SceneType) -> None:
        """Ensure that training resumes only with its original inputs, and prune the cache."""
        input_digest = compute_input_digest(results, scene_type)
        if self._manifest.input_digest not in ("", input_digest):
            if not self._request.overwrite:
                raise DehazeError(
                    f"{self.work_directory} holds an adaptation with other inputs, options or "
                    "model: give -o another name, or --overwrite to restart"
                )
            shutil.rmtree(self._run_directory, ignore_errors=True)
        used_names = {result.directory for result in results}
        for path in list_entries(self._cache_directory):
            if path.is_dir() and path.name not in used_names:
                shutil.rmtree(path)
        self._manifest.input_digest = input_digest
        write_document(self.work_directory / MANIFEST_NAME, self._manifest)

    def _train_model(self, split: DatasetSplit, scene_type: SceneType) -> None:
        request = self._request
        sources = group_by_source(split.train)
        group_count = len({sample.group_id for sample in (*split.test, *split.foggy)})
        self._log_note(
            f"Training on {sum(map(len, sources.values()))} frames, "
            f"{len(sources.get('measured', []))} of them with depth. Held out: "
            f"{len(split.test)} clear and {len(split.foggy)} foggy frames, "
            + (
                f"from {group_count} complete recording{'s' * (group_count > 1)}."
                if split.is_by_group
                else "from the end of the input, since there are too few separate recordings. "
                "That biases the test towards the new model."
            )
        )
        train_directory = self.work_directory / "train"
        write_training_set(sources, train_directory)
        recipe = build_recipe(
            self._base_name, request.minutes, scene_type, sources, train_directory
        )
        state = train(recipe, self._run_directory, request.workers)
        self._log_note(f"Trained for {state.step} steps in {state.seconds / 60:.1f} minutes.")
        self._output.export_model(str(self._run_directory), {self._manifest.input_digest})

    def _write_reports(self, result: AdaptationResult, split: DatasetSplit) -> None:
        document = {
            "use": result.is_recommended,
            "verdict": result.sentences,
            "notes": self.notes,
            "trained_on": [sample.origin for sample in split.train],
            "held_out": [sample.origin for sample in (*split.test, *split.foggy)],
            "twins": result.synthetic_haze.to_dict(),
            "real_fog": result.real_fog and result.real_fog.to_dict(),
        }
        write_json(self.work_directory / "report.json", document)
        write_html_report(
            self.work_directory / "report.html",
            f"{self._request.output.name} against {self._base_name}",
            [*result.sentences, *self.notes],
            [report for report in (result.real_fog, result.synthetic_haze) if report],
        )

    def run(self) -> AdaptationResult:
        """Run or resume all steps, and write the model and the reports.

        Raises:
            TooFewFramesError: The inputs have too few clear frames.
            DehazeError: The work directory holds a job with other inputs.
        """
        results, split = self._select_frames()
        if (scene_type := self._request.scene_type) is None:
            samples = sample_evenly(split.train, _CLASSIFIED_FRAME_COUNT)
            scene_type = classify_scene([read_rgb(sample.image) for sample in samples])
            self._log_note(f"Detected scene: {scene_type.value}. If that is wrong, give --scene.")
        self._prepare_run(results, scene_type)
        self._train_model(split, scene_type)
        with self._create_progress() as progress:
            result = evaluate_adapted_model(
                split,
                scene_type,
                str(self._request.output),
                self._base_name,
                self.work_directory / "test",
                progress,
            )
        self._write_reports(result, split)
        return result
