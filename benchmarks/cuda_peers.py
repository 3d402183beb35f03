"""The models of `cuda_race.py` in PyTorch, as a CUDA graph and under `torch.compile`."""

import torch
import torch.nn.functional as F


class EncoderLayer(torch.nn.Module):
    """With one product for queries, keys and values, and PyTorch's fused attention."""

    def __init__(self):
        super().__init__()
        self.qkv, self.mix = torch.nn.Linear(768, 2304), torch.nn.Linear(768, 768)
        self.up, self.down = torch.nn.Linear(768, 3072), torch.nn.Linear(3072, 768)
        self.first, self.second = torch.nn.LayerNorm(768), torch.nn.LayerNorm(768)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 12, 64)).permute(2, 0, 3, 1, 4)
        mixed = self.mix(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        x = self.first(x + mixed)
        return self.second(x + self.down(F.gelu(self.up(x))))


def model_named(name):
    if name == "bert":
        return torch.nn.Sequential(*(EncoderLayer() for _ in range(12))).eval()
    import torchvision
    from torch.fx.experimental.optimization import fuse

    folded = fuse(getattr(torchvision.models, name)().eval())
    return folded.to(memory_format=torch.channels_last)


def peers(name, x, precision):
    """For each peer, a function that makes one call and waits for it."""
    torch.set_grad_enabled(False)
    torch.compiler.reset()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = torch.float16 if precision == "float16" else torch.float32
    model, x = model_named(name).to(x.device, dtype), x.to(dtype)
    x = x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x
    for _ in range(3):  # cuDNN chooses its kernels, which it cannot do during a capture
        model(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(x)
    compiled = torch.compile(model, mode="reduce-overhead")
    return {
        "CUDA graph": lambda: (graph.replay(), torch.cuda.synchronize()),
        "torch.compile": lambda: (compiled(x), torch.cuda.synchronize()),
    }
