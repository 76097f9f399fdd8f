"""Full-reference and no-reference image quality metrics, on uint8 images."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dehaze.imaging.arrays import Array

MAX_PSNR = 100.0
_SSIM_WINDOW_SIZE = 11
_PIQE_BLOCK_SIZE = 16
_PIQE_ACTIVITY_THRESHOLD = 0.1
_PIQE_EDGE_THRESHOLD = 0.1


def compute_psnr(image: Array, reference: Array) -> float:
    """Return the PSNR in dB, capped at `MAX_PSNR`."""
    return min(float(cv2.PSNR(image, reference)), MAX_PSNR)


def compute_full_reference_metrics(rgb: Array, reference: Array) -> dict[str, float]:
    """Return "psnr" and, if the images are at least as large as its window, "ssim"."""
    from skimage.metrics import structural_similarity

    scores = {"psnr": compute_psnr(rgb, reference)}
    if min(rgb.shape[:2]) >= _SSIM_WINDOW_SIZE:
        scores["ssim"] = float(
            structural_similarity(
                rgb.astype(np.float32),
                reference.astype(np.float32),
                data_range=255,
                channel_axis=2,
                gaussian_weights=True,
                use_sample_covariance=False,
            )
        )
    return scores


def compute_piqe(grey: Array) -> float:
    """Return Venkatanath et al.'s perception-based image quality score, from 0 (best) to 100."""
    size = _PIQE_BLOCK_SIZE
    pad_y, pad_x = (-side % size for side in grey.shape)
    padded = np.pad(grey, ((0, pad_y), (0, pad_x)), "symmetric").astype(np.float64)
    padded = np.rint(padded * 255 / max(padded.max(), 1))
    mean, mean_square = (
        cv2.GaussianBlur(plane, (7, 7), 7 / 6, borderType=cv2.BORDER_REPLICATE)
        for plane in (padded, padded**2)
    )
    normalized = (padded - mean) / (np.sqrt(np.abs(mean_square - mean**2)) + 1)
    blocks = normalized.reshape(-1, size, padded.shape[1] // size, size)
    blocks = blocks.swapaxes(1, 2).reshape(-1, size, size)
    variance = blocks.var((1, 2), ddof=1)
    is_active = variance > _PIQE_ACTIVITY_THRESHOLD
    blocks, variance = blocks[is_active], variance[is_active]

    edges = np.stack([blocks[:, 0], blocks[:, -1], blocks[:, :, 0], blocks[:, :, -1]], 1)
    is_blocky = (sliding_window_view(edges, 6, 2).std(3, ddof=1) < _PIQE_EDGE_THRESHOLD).any((1, 2))
    centre_std = blocks[:, :, 7:9].std((1, 2), ddof=1)
    # The published code removes columns 7 and 9, not 7 and 8. Scores must be comparable with it.
    ratio = centre_std / (np.delete(blocks, [7, 9], 2).std((1, 2), ddof=1) + 1e-12)
    std = np.sqrt(variance)
    is_noisy = std > 2 * np.abs(std - ratio) / np.maximum(std, ratio)
    distortion = (is_blocky * (1 - variance) + is_noisy * variance).sum()
    return float(100 * (distortion + 1) / (len(blocks) + 1))


def _crop_centre(plane: Array) -> Array:
    """Crop the margins, where a crawler draws captions and borders."""
    height, width = plane.shape
    return plane[height // 4 : height - height // 4, width // 6 : width - width // 6]


def compute_no_reference_metrics(rgb: Array) -> dict[str, float]:
    """Return the DAMPHN paper's four metrics, and local contrast and clipping in the centre."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    histogram = np.bincount(grey.ravel()) / grey.size
    probabilities = histogram[histogram > 0]
    fine, coarse = (cv2.GaussianBlur(grey.astype(np.float32), (0, 0), sigma) for sigma in (1.5, 8))
    return {
        "entropy": float((probabilities * np.log2(1 / probabilities)).sum()),
        "deviation": float(grey.std()),
        "clarity": float(np.abs(cv2.Laplacian(grey, cv2.CV_32F)).var()),
        "piqe": compute_piqe(grey),
        "contrast": float(_crop_centre(np.abs(fine - coarse)).mean()),
        "clipped": float(_crop_centre((grey < 3) | (grey > 252)).mean()),
    }
