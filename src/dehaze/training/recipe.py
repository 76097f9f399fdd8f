"""The schema of training recipes, and their loading from YAML.

Where a field has `field(name=...)`, that name is its key in recipes, checkpoints and `--set`.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from dehaze.errors import DehazeError
from dehaze.storage import (
    RECIPES_DIRECTORY,
    Document,
    convert_document,
    parse_yaml,
    read_yaml_mapping,
)
from dehaze.synthesis.haze import HAZE_GENERATORS

Count = Annotated[int, Meta(ge=1, le=10**9)]
SideLength = Annotated[int, Meta(ge=8, le=4096)]
Weight = Annotated[float, Meta(ge=0, le=1e9)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Probability = Annotated[float, Meta(ge=0, le=1)]


class NetworkRecipe(Document, kw_only=True):
    """The arguments of `dehaze.networks.build`."""

    name: str
    head: Literal["rgb", "maps"] = "maps"
    size: tuple[SideLength, SideLength] = (128, 96)
    """Width and height of a training sample and, with the maps head, of the network's input."""
    overlay_mask: bool = field(name="screen", default=False)
    settings: dict[str, Any] = field(default_factory=dict)


class SourceRecipe(Document, kw_only=True):
    """One source of training images, with its sampling weight and its weights by haze name."""

    source_type: Literal[
        "sewer", "room", "ground", "vista", "rendered", "interior", "street", "rgbd", "pairs"
    ] = field(name="kind")
    directory: str = field(name="folder", default=".")
    weight: Weight = 1.0
    haze: dict[str, Weight] = field(default_factory=dict)
    credit: str = ""

    def __post_init__(self) -> None:
        if unknown := self.haze.keys() - HAZE_GENERATORS.keys():
            raise ValueError(
                f"there is no haze {min(unknown)!r}: choose from {', '.join(HAZE_GENERATORS)}"
            )
        if (self.source_type == "pairs") == any(self.haze.values()):
            raise ValueError("every source needs `haze` weights, except `pairs`, which takes none")


class DataRecipe(Document, kw_only=True):
    """The sources of a run, and how samples are generated from them."""

    sources: dict[str, SourceRecipe]
    root: str = "."
    validation_fraction: Annotated[float, Meta(gt=0, lt=1)] = field(
        name="validation_share", default=0.1
    )
    validation_samples: Count = 512
    depth_probability: Probability = field(name="depth_share", default=0.55)
    """The probability that a sample has a depth input."""
    wrong_depth_probability: Probability = field(name="wrong_depth_share", default=0.14)
    """The probability that this depth is misaligned or from another scene."""
    overlay_probability: Probability = field(name="overlay_share", default=0.0)
    augmented_copy_fraction: Probability = field(name="twin_share", default=0.0)
    """The fraction of a batch that is repeated with glare, a caption or a border."""
    reframe_probability: Probability = field(name="reframed_share", default=0.0)
    """The probability of a 90 degree rotation or a narrower field of view."""
    tint_probability: Probability = field(name="tinted_share", default=0.0)
    """The probability of strongly coloured light, which the ground truth keeps."""
    dusk_probability: Probability = field(name="dusk_share", default=0.0)
    """The probability that the light of an outdoor sample falls off towards black."""
    linear_light_probability: Probability = field(name="linear_light_share", default=0.0)
    """The probability that natural haze is mixed before the tone curve, and tints the scene."""
    rotate_crops: bool = field(name="turns", default=False)
    """Rotate paired crops by multiples of 90 degrees, as both papers do."""
    crops_per_image: Count = field(name="crops_per_picture", default=1)
    """The number of samples per image in an epoch."""
    reuse: Annotated[int, Meta(ge=1, le=16)] = 1
    """Steps that use each batch. Values above 1 keep a GPU busy when few cores generate haze."""

    def __post_init__(self) -> None:
        if not any(source.weight for source in self.sources.values()):
            raise ValueError("at least one source needs a weight above 0")


class LossRecipe(Document, kw_only=True):
    """The weight of each loss term."""

    mae: Weight = 0
    mse: Weight = 0
    rmse: Weight = 0
    log_mse: Weight = 0
    perceptual: Weight = 0
    total_variation: Weight = 0
    optical_depth: Weight = 0
    airlight: Weight = 0
    clipping: Weight = 0
    consistency: Weight = field(name="twin", default=0)
    distillation: Weight = 0
    """Weight of the distance from the output of the recipe's `teacher`."""
    opacity: Weight = field(name="fog", default=0.05)
    overlay_mask: Weight = field(name="screen", default=0.2)
    """This term and `opacity` apply only to a network with an overlay mask.

    Their defaults are above 0, because fine-tuning would otherwise degrade those outputs.
    """

    def __post_init__(self) -> None:
        if not (self.mae or self.mse or self.rmse or self.log_mse):
            raise ValueError("give `mae`, `mse`, `rmse` or `log_mse` a weight above 0")


class Recipe(Document, kw_only=True):
    """The complete configuration of a training run."""

    format: int = 1
    name: Annotated[str, Meta(pattern=r"^\w[\w.-]*$")]
    description: str = ""
    network: NetworkRecipe | None = None
    init: str | None = None
    """A shipped model, an export or a checkpoint to fine-tune, which then sets the network."""
    frozen: list[str] = field(default_factory=list)
    """Modules or parameters of `init` not to train, such as `screen` or `backbone.partner`."""
    teacher: str | None = None
    """A shipped model, an export or a checkpoint to distil from."""
    data: DataRecipe
    loss: LossRecipe
    batch_size: Count = field(name="batch")
    """Samples per step on each device."""
    steps: Count | None = None
    epochs: Count | None = None
    minutes: Positive | None = None
    optimizer: Literal["adamw", "muon"] = field(name="optimiser", default="adamw")
    learning_rate: Positive = field(name="rate")
    schedule: Literal["decay", "step", "constant"] = "decay"
    drop_every_epochs: Count = 25
    weight_decay: Weight = 0
    clip_norm: Positive | None = None
    ema_decay: Annotated[float, Meta(ge=0, lt=1)] = field(name="averaging", default=0.999)
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    compile: bool = False
    """Use torch.compile, which takes a minute or two and speeds up each step."""
    validate_every: Count = 1000
    seed: Annotated[int, Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        if not (self.steps or self.epochs or self.minutes):
            raise ValueError("give `steps`, `epochs` or `minutes`")
        if not (self.network or self.init):
            raise ValueError("give `network`, or `init` to fine-tune a model")
        if bool(self.teacher) != bool(self.loss.distillation):
            raise ValueError("`teacher` and `loss.distillation` require each other")
        if self.frozen and not self.init:
            raise ValueError("`frozen` would keep untrained weights: give `init` too")


def _merge_mappings(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge `overrides` into `base` recursively. A value of None removes its key."""
    merged = dict(base)
    for key, value in overrides.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            inherited = base.get(key)
            merged[key] = _merge_mappings(inherited if isinstance(inherited, dict) else {}, value)
        else:
            merged[key] = value
    return merged


def _read_recipe_file(
    name: str, base_directory: Path, children: tuple[Path, ...] = ()
) -> dict[str, Any]:
    """Read a recipe and those that it extends. `children` extend it, and reveal cycles."""
    shipped_path = RECIPES_DIRECTORY / f"{name}.yaml"
    path = next((p.resolve() for p in (base_directory / name, shipped_path) if p.is_file()), None)
    if path is None:
        names = ", ".join(sorted(p.stem for p in RECIPES_DIRECTORY.glob("*.yaml")))
        raise DehazeError(f"{name} is neither a recipe file nor one of: {names}")
    if path in children:
        raise DehazeError(f"{path} extends itself")
    mapping = read_yaml_mapping(path)
    parent = mapping.pop("extends", None)
    base = _read_recipe_file(str(parent), path.parent, (*children, path)) if parent else {}
    return _merge_mappings(base, {"name": path.stem.replace(" ", "-")} | mapping)


def load_recipe(name: str, overrides: list[str] | None = None, root: Path | None = None) -> Recipe:
    """Load and validate a recipe.

    Args:
        name: A shipped recipe's name, or the path of a YAML file.
        overrides: Assignments such as `data.reuse=2`, whose values are YAML.
        root: If given, replaces `data.root`.

    Raises:
        DehazeError: If the recipe is missing or invalid, or an override is malformed.
    """
    mapping = _read_recipe_file(name, Path())
    for override in overrides or []:
        key, separator, text = override.partition("=")
        if not separator:
            raise DehazeError(f"write {override!r} as KEY=VALUE")
        value = parse_yaml(text, key)
        for component in reversed(key.split(".")):
            value = {component: value}
        mapping = _merge_mappings(mapping, value)
    if root:
        mapping = _merge_mappings(mapping, {"data": {"root": str(root)}})
    return convert_document(mapping, Recipe, f"recipe {name}")
