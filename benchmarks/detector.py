"""Train a small defect detector for evaluating dehazing. It is not shipped.

    python benchmarks/detector.py DATASET detector.onnx [--split all]

An ImageNet ResNet-18, truncated after its third stage, with an anchor-free head. It is exported in
Ultralytics' format. Training adds no haze and keeps the final weights: test data selects nothing.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from dehaze.evaluation.detection.dataset import load_labelled_set
from dehaze.io.images.files import read_rgb

INPUT_SIZE = 320
STRIDE = 16
BATCH_SIZE = 32


class BasicBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        shortcut = (
            nn.Conv2d(in_channels, out_channels, 1, stride, bias=False),
            nn.BatchNorm2d(out_channels),
        )
        self.downsample = nn.Sequential(*shortcut[: 2 * (stride - 1)])

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class DefectDetector(nn.Module):
    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(BasicBlock(a, b), BasicBlock(b, b))
            for a, b in ((64, 64), (64, 128), (128, 256))
        )
        self.neck = nn.Sequential(
            *(
                nn.Sequential(
                    nn.Conv2d(in_channels, 128, 3, 1, dilation, dilation),
                    nn.BatchNorm2d(128),
                    nn.ReLU(),
                )
                for in_channels, dilation in ((256, 1), (128, 2), (128, 4), (128, 1))
            )
        )
        self.head = nn.Conv2d(128, 4 + class_count, 1)
        centres = (torch.arange(INPUT_SIZE // STRIDE) + 0.5) * STRIDE / INPUT_SIZE
        self.register_buffer("cells", torch.cartesian_prod(centres, centres).flip(1).T.contiguous())

    def predict_boxes(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """Return each cell's box as normalised corners, and its class logits."""
        x = functional.max_pool2d(self.bn1(self.conv1((rgb - 0.45) / 0.226)).relu(), 3, 2, 1)
        out = self.head(self.neck(self.layer3(self.layer2(self.layer1(x))))).flatten(2).float()
        distances = (out[:, :4] - 1.5).sigmoid()
        corners = torch.cat([self.cells - distances[:, :2], self.cells + distances[:, 2:]], 1)
        return corners, out[:, 4:] - 4.5

    def forward(self, rgb: Tensor) -> Tensor:
        corners, logits = self.predict_boxes(rgb)
        top_left, bottom_right = corners[:, :2] * INPUT_SIZE, corners[:, 2:] * INPUT_SIZE
        return torch.cat(
            [(top_left + bottom_right) / 2, bottom_right - top_left, logits.sigmoid()], 1
        )


def augment_batch(rgb: Tensor, corners: Tensor) -> tuple[Tensor, Tensor]:
    """Scale, shift and mirror, and vary exposure and saturation roughly as Ultralytics does."""
    uniform = torch.rand(len(rgb), 8, device=rgb.device)
    scale = torch.exp((uniform[:, :1] - 0.5) * 0.8 + (uniform[:, 1:3] - 0.5) * 0.3)
    scale[:, 0] *= torch.sign(uniform[:, 3] - 0.5)
    shift = (uniform[:, 4:6] - 0.5) * 0.4
    warp = torch.cat([torch.diag_embed(1 / scale), (-shift / scale)[..., None]], 2)
    rgb = functional.grid_sample(
        rgb, functional.affine_grid(warp, list(rgb.shape), False), align_corners=False
    )
    grey = rgb.mean(1, keepdim=True)
    saturation = 0.3 + 1.4 * uniform[:, 6, None, None, None]
    exposure = 0.6 + 0.8 * uniform[:, 7, None, None, None]
    rgb = (grey + (rgb - grey) * saturation) * exposure
    points = corners.unflatten(2, (2, 2)) * 2 - 1
    warped = ((points * scale[:, None, None] + shift[:, None, None] + 1) / 2).clamp(0, 1)
    return rgb.clamp(0, 1), torch.cat([warped.amin(2), warped.amax(2)], 2)


def compute_loss(detector: DefectDetector, rgb: Tensor, corners: Tensor, classes: Tensor) -> Tensor:
    with torch.autocast(rgb.device.type, torch.bfloat16, rgb.is_cuda):
        predicted, logits = detector.predict_boxes(rgb)
    size = corners[..., 2:] - corners[..., :2]
    centre = (corners[..., 2:] + corners[..., :2]) / 2
    sigma = (size / 5).clamp(min=0.5 * STRIDE / INPUT_SIZE)[..., None]
    heatmap = torch.exp(-((detector.cells - centre[..., None]) / sigma).square().sum(2) / 2)
    heatmap, box_index = (heatmap * (size.amin(2) > 0.01)[..., None]).max(1)
    expected = corners.gather(1, box_index[..., None].expand(-1, -1, 4)).mT
    target = torch.zeros_like(logits).scatter(
        1, classes.gather(1, box_index)[:, None], heatmap[:, None]
    )
    focal = (
        functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
        * (logits.sigmoid() - target).square()
    )
    intersection = (
        (
            torch.minimum(predicted[:, 2:], expected[:, 2:])
            - torch.maximum(predicted[:, :2], expected[:, :2])
        )
        .relu()
        .prod(1)
    )
    areas = sum((box[:, 2:] - box[:, :2]).prod(1) for box in (predicted, expected))
    box_loss = (
        1 - intersection / (areas - intersection + 1e-6) + (predicted - expected).abs().sum(1)
    )
    weight = heatmap * (heatmap > 0.2)
    return (focal.sum() + (box_loss * weight).sum()) / (weight.sum() + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--split", default="train", help="all, if the directory has no splits")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument(
        "--resnet", help="timm/resnet18.a1_in1k as a file, if it is not to be downloaded"
    )
    arguments = parser.parse_args()
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    labelled = load_labelled_set(arguments.directory, split=arguments.split).images
    images = np.stack(
        [
            cv2.resize(read_rgb(path), (INPUT_SIZE, INPUT_SIZE), interpolation=cv2.INTER_AREA)
            for path, _ in labelled
        ]
    )
    rgb = torch.from_numpy(images).to(device).permute(0, 3, 1, 2)
    corners, classes = (
        nn.utils.rnn.pad_sequence(
            [torch.from_numpy(getattr(boxes, field)) for _, boxes in labelled], True
        ).to(device)
        for field in ("bounds", "classes")
    )
    class_count = int(classes.max()) + 1
    detector = DefectDetector(class_count)
    pretrained = load_file(
        arguments.resnet or hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    )
    state = detector.state_dict()
    detector.load_state_dict(
        state | {key: pretrained[key] for key in state if key.startswith(("conv", "bn", "layer"))}
    )
    detector.to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(detector.parameters(), weight_decay=0.05, fused=device == "cuda")
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 1.5e-3, arguments.steps, pct_start=0.1
    )
    for step in range(arguments.steps):
        indices = torch.randint(len(rgb), (BATCH_SIZE,), device=device)
        batch, boxes = augment_batch(rgb[indices] / 255, corners[indices].float())
        loss = compute_loss(
            detector, batch.contiguous(memory_format=torch.channels_last), boxes, classes[indices]
        )
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        if step % 250 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    torch.onnx.export(
        detector.cpu().eval(),
        (torch.rand(1, 3, INPUT_SIZE, INPUT_SIZE),),
        arguments.output,
        input_names=["images"],
        opset_version=17,
        dynamo=False,
    )
    model = onnx.load(arguments.output)
    onnx.helper.set_model_props(
        model, {"names": str({index: str(index) for index in range(class_count)})}
    )
    onnx.save(model, arguments.output)


if __name__ == "__main__":
    main()
