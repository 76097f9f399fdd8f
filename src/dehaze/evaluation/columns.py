"""The columns of a report. Their names are also keys in report.json."""

from typing import NamedTuple

HIGHER = "↑"
LOWER = "↓"


class ReportColumn(NamedTuple):
    name: str
    better: str
    """`HIGHER`, `LOWER`, or empty if the column has no preferred direction."""
    description: str


class ReportSection(NamedTuple):
    title: str
    columns: tuple[ReportColumn, ...]


VISIBILITY = ReportSection(
    "What an operator sees",
    (
        ReportColumn("contrast gain", HIGHER, "Local contrast, output over input; the median."),
        ReportColumn("brightness kept", HIGHER, "Output over input, at most 1; the median."),
        ReportColumn("grain", LOWER, "Luma noise in flat areas, in grey levels; 90th percentile."),
        ReportColumn("mottle", LOWER, "Chroma noise in flat areas; 90th percentile."),
        ReportColumn("flicker", LOWER, "Brightness jitter in video, output over input."),
        ReportColumn("dim %", LOWER, "Images left with under 0.75 of their brightness."),
        ReportColumn("missed %", LOWER, "Images whose contrast gain is under 1.25."),
        ReportColumn("improved %", HIGHER, "Images that gained contrast and were not degraded."),
        ReportColumn(
            "spoilt %", LOWER, "Degraded images: dim, clipped, flat, noisy or flickering."
        ),
    ),
)
NO_REFERENCE = ReportSection(
    "The DAMPHN paper's metrics, which noise can raise and the ranking does not use",
    (
        ReportColumn("entropy", HIGHER, "The entropy of the grey levels, in bits."),
        ReportColumn("deviation", HIGHER, "The standard deviation of the grey levels."),
        ReportColumn("clarity", HIGHER, "The variance of the absolute Laplacian."),
        ReportColumn("piqe", LOWER, "Visible block artefacts and noise, from 0 to 100."),
    ),
)
FULL_REFERENCE = ReportSection(
    "Against the ground truth",
    (
        ReportColumn("psnr", HIGHER, "Peak signal-to-noise ratio, in dB; the mean."),
        ReportColumn("ssim", HIGHER, "Structural similarity, from 0 to 1; the mean."),
    ),
)
_MAP50 = ReportColumn("mAP50", HIGHER, "Mean average precision at an IoU of 0.5.")
_DETECTOR_DETAILS = (
    ReportColumn("mAP50-95", HIGHER, "Its mean over the IoU thresholds from 0.5 to 0.95."),
    ReportColumn("recall", HIGHER, "The fraction of labels found at the confidence threshold."),
    ReportColumn("false positives", LOWER, "Detections at that threshold which match no label."),
    ReportColumn("gained", HIGHER, "Labels found after dehazing, but not before."),
    ReportColumn("lost", LOWER, "Labels found before dehazing, but not after."),
)
DETECTOR = ReportSection(
    "The detector",
    (
        _MAP50,
        ReportColumn("95 % interval", "", "The confidence interval of mAP50."),
        ReportColumn("change", HIGHER, "The difference from the same images without dehazing."),
        ReportColumn("its interval", "", "A change is significant only if this excludes 0."),
        *_DETECTOR_DETAILS,
    ),
)
DETECTOR_BANDS = (
    ReportColumn("images", "", "The number of images in the band."),
    ReportColumn("labels", "", "The number of labelled objects in them."),
    _MAP50,
    *_DETECTOR_DETAILS,
)
SECTIONS = DETECTOR, VISIBILITY, FULL_REFERENCE, NO_REFERENCE
