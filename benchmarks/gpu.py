"""Time the shipped and the paper-size networks at 720p with PyTorch on CUDA.

Input and output are uint8 frames in GPU memory, and the backbone runs in FP16. Each network is
replayed from a CUDA graph and timed with events, which excludes Python's launch overhead. The
paper-size networks are untrained, which does not affect their latency.
"""

import torch
from torch import Tensor

from dehaze.evaluation.report import print_table
from dehaze.networks import Network, build
from dehaze.training.pretrained import load_pretrained


@torch.no_grad()
def measure_latency_ms(network: Network) -> float:
    network = network.eval().to("cuda", memory_format=torch.channels_last)
    network.backbone.half()
    frame = torch.randint(256, (1, 720, 1280, 3), dtype=torch.uint8, device="cuda")
    depth = torch.rand(1, 1, 720, 1280, device="cuda") + 0.3
    for name in ("last", "whole_frame") if hasattr(network.backbone, "whole_frame") else ():
        getattr(network.backbone, name).float()

    def dehaze_frame() -> Tensor:
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            clear = network(frame.permute(0, 3, 1, 2) / 255, depth)
        return (clear * 255).round().clamp(0, 255).permute(0, 2, 3, 1).byte()

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            dehaze_frame()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dehaze_frame()
    latencies_ms = []
    for _ in range(30):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        latencies_ms.append(start.elapsed_time(end))
    return torch.tensor(latencies_ms).median().item()


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    networks = {
        name: load_pretrained(name).create_network()
        for name in ("pipe", "aerial", "mspanet", "damphn")
    }
    networks |= {f"{name}, paper size": build(name) for name in ("mspanet", "damphn")}
    latencies_ms = {name: measure_latency_ms(network) for name, network in networks.items()}
    print_table(
        {
            name: {"ms": ms, "relative to pipe": ms / latencies_ms["pipe"]}
            for name, ms in latencies_ms.items()
        },
        torch.cuda.get_device_name(),
    )
