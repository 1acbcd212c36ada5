"""An ImageNet ResNet's logits, by PyTorch's own operations. Run it to renew the fixture."""

import json
from pathlib import Path

import numpy as np

FIXTURE = Path(__file__).parent / "fixtures" / "pytorch_logits.json"
NAMES = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "small18", "small50"


def images():
    """Waves and noise, at a size whose halves are both odd and even."""
    generator = np.random.RandomState(0)  # whose stream never changes
    y, x = np.mgrid[:100, :76, :1][:2]
    waves = [np.sin(y * generator.rand(3) / 3 + x * generator.rand(3) / 3) for _ in range(2)]
    return (120 + 90 * np.array(waves) + generator.randint(-20, 20, (2, 100, 76, 3))).astype("u1")


def small_weights(depth, width=8):
    """Random, with timm's names and shapes."""
    generator, weights = np.random.RandomState(depth), {}

    def layer(conv, norm, inputs, outputs, size):
        kernel = generator.randn(outputs, inputs, size, size) / (size * inputs**0.5)
        weights[f"{conv}.weight"] = kernel
        for name, low in (
            ("weight", 0.5),
            ("bias", -0.5),
            ("running_mean", -0.5),
            ("running_var", 0.5),
        ):
            weights[f"{norm}.{name}"] = low + generator.rand(outputs)
        return outputs

    channels = layer("conv1", "bn1", 3, width, 7)
    for stage, count in enumerate([2] * 4 if depth == 18 else [3, 4, 6, 3]):
        for block in range(count):
            at, inner, entering = f"layer{stage + 1}.{block}", width << stage, channels
            shapes = [(inner, 3)] * 2 if depth == 18 else [(inner, 1), (inner, 3), (4 * inner, 1)]
            for i, shape in enumerate(shapes, start=1):
                channels = layer(f"{at}.conv{i}", f"{at}.bn{i}", channels, *shape)
            if channels != entering:
                layer(f"{at}.downsample.0", f"{at}.downsample.1", entering, channels, 1)
    weights |= {"fc.weight": generator.randn(5, channels) / 10, "fc.bias": generator.randn(5)}
    return {name: x.astype(np.float32) for name, x in weights.items()}


def logits(weights):
    import torch
    from torch.nn import functional

    w = {name: torch.tensor(x) for name, x in weights.items()}

    def layer(x, conv, norm, stride=1):
        kernel = w[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(w[f"{norm}.{part}"] for part in parts))

    x = (images() / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = torch.tensor(x, dtype=torch.float32).permute(0, 3, 1, 2)
    x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for at in sorted({name[:8] for name in w if name.startswith("layer")}):
        stride = 2 if at.endswith("0") and at != "layer1.0" else 1
        strides = [1, stride, 1] if f"{at}.conv3.weight" in w else [stride, 1]
        y = x
        for i, step in enumerate(strides, start=1):
            y = layer(y.relu(), f"{at}.conv{i}", f"{at}.bn{i}", step)
        if f"{at}.downsample.0.weight" in w:
            x = layer(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
        x = (x + y).relu()
    return functional.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"]).numpy()


if __name__ == "__main__":
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    def weights_of(name):
        small = name.startswith("small")
        return (
            small_weights(int(name[-2:]))
            if small
            else load_file(hf_hub_download(name, "model.safetensors"))
        )

    every_20th = {
        name: logits(weights_of(name))[:, :: 1 if "small" in name else 20] for name in NAMES
    }
    FIXTURE.write_text(
        json.dumps({k: x.astype(float).round(5).tolist() for k, x in every_20th.items()})
    )
