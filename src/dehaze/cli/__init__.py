"""The `dehaze` command. Each subcommand imports its dependencies only when it runs."""

import itertools
import os
import re
import sys

import typer

from dehaze import __version__
from dehaze.cli import (
    adapt,
    bench,
    dataset,
    demo,
    doctor,
    evaluate,
    export,
    node,
    record,
    run,
    train,
)
from dehaze.cli.command_group import CommandGroup
from dehaze.cli.options import ROS_CONTEXT_SETTINGS
from dehaze.errors import DehazeError

app = typer.Typer(
    cls=CommandGroup,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("node", context_settings=ROS_CONTEXT_SETTINGS)(node.run_node)
app.command("sim", context_settings=ROS_CONTEXT_SETTINGS)(node.run_sim)
app.command("demo")(demo.demo)
app.command("run")(run.run)
app.command("doctor")(doctor.run_doctor)
app.command("models")(evaluate.list_models)
app.command("eval")(evaluate.evaluate_models)
app.command("bench")(bench.run_benchmark)
app.command("record", context_settings=ROS_CONTEXT_SETTINGS)(record.record)
app.command("recover")(record.recover)
dataset_app = typer.Typer(help="Build datasets from bags and photographs.", no_args_is_help=True)
dataset_app.command("extract")(dataset.extract_frames)
dataset_app.command("synth")(dataset.synthesize_pairs)
app.add_typer(dataset_app, name="dataset")
app.command("export")(export.export)
engine_app = typer.Typer(help="TensorRT engines.", no_args_is_help=True)
engine_app.command("build")(export.build_engines)
app.add_typer(engine_app, name="engine")
app.command("adapt")(adapt.adapt_model)
app.command("train")(train.train)
app.command("pack")(train.pack_dataset)

# The package extra that installs each optional top-level module.
_EXTRA_BY_MODULE = dict.fromkeys(
    ("torch", "accelerate", "safetensors", "tensorboard", "huggingface_hub"), "train"
) | {"skimage": "eval"}

# A URL as an argument or attached to an option, which Path() would parse as a relative path.
_URL_PATTERN = re.compile(r"(?:--[\w-]+=|-o)?([a-zA-Z][a-zA-Z0-9+.-]*)://")


def _reject_urls(arguments: list[str]) -> None:
    if arguments[:1] == ["run"]:
        arguments = run.omit_locations(arguments[1:])
    arguments = node.omit_video_location(arguments)
    for argument in itertools.takewhile("--ros-args".__ne__, arguments):
        if match := _URL_PATTERN.match(argument):
            # Only the scheme is printed, since a camera's URL often contains its password.
            raise DehazeError(
                f"URLs such as {match[1]}://... are not supported: give a file path. For a stream, "
                "use `dehaze run URL -o OUTPUT`"
            )


@app.callback(invoke_without_command=True)
def _handle_global_options(
    version: bool = typer.Option(False, "--version", help="Print the version."),
) -> None:
    """Real-time fog removal for sewer crawlers and power-line drones."""
    if version:
        print(f"dehaze {__version__}")
        raise typer.Exit
    # Only entry points tune the process. This imports NumPy, which --help does not need.
    if "--help" not in sys.argv:
        from dehaze.imaging.arrays import raise_malloc_trim_threshold

        raise_malloc_trim_threshold()


def main() -> None:
    """Run the command in `sys.argv`. A user error exits with a message, not a traceback."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        _reject_urls(sys.argv[1:])
        app(prog_name="dehaze")
    except (DehazeError, OSError) as error:
        sys.exit(f"dehaze: {error}")
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA_BY_MODULE:
            raise
        sys.exit(
            f"dehaze: this needs {error.name}: "
            f"run `pip install '.[{_EXTRA_BY_MODULE[error.name]}]'` in the checkout"
        )
