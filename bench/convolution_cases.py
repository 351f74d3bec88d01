"""The rows of the benchmark for convolutions: layers of ResNet-50, and the patches of a ViT."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import cases
import kintile as kt
import limits
import torch
import torch.nn.functional as F
from case import Case
from torch import Tensor

BATCH = 4
# Channels in and out, the sides of the image and of the filter, the stride and the padding.
LAYERS = [
    (3, 64, 224, 7, 2, 3),
    (64, 64, 56, 3, 1, 1),
    (64, 256, 56, 1, 1, 0),
    (128, 128, 56, 3, 2, 1),
    (256, 256, 14, 3, 1, 1),
    (512, 1024, 28, 1, 2, 0),
    (512, 512, 7, 3, 1, 1),
    (2048, 512, 7, 1, 1, 0),
    (3, 768, 224, 16, 16, 0),
]


@cache
def gradient(of: str, stride: int, padding: int) -> kt.Kernel:
    return kt.compile(kt.grad(kt.kernels.conv2d(stride=stride, padding=padding), [of]))


def convolution(of: str, c: int, o: int, side: int, taps: int, stride: int, padding: int) -> Case:
    """`of` is the result, or the input whose gradient is taken. PyTorch calls oneDNN."""
    image, weight = torch.randn(BATCH, c, side, side), torch.randn(o, c, taps, taps)
    given = torch.randn_like(F.conv2d(image, weight, None, stride, padding))

    def theirs(image: Tensor, weight: Tensor, given: Tensor) -> Any:
        if of == "result":
            return F.conv2d(image, weight, None, stride, padding)
        steps = [stride] * 2, [padding] * 2, [1] * 2, False, [0] * 2, 1
        wanted = [of == "image", of == "filter", False]
        gradients = torch.ops.aten.convolution_backward(given, image, weight, None, *steps, wanted)
        return gradients[wanted.index(True)]

    return Case(
        f"{c}>{o} {side}x{side} {taps}x{taps}/{stride}",
        partial(kt.conv2d, image, weight, stride=stride, padding=padding)
        if of == "result"
        else partial(gradient(of, stride, padding), image, weight, given),
        cases.exactly(theirs, image, weight, given),
        lambda: {"oneDNN": partial(theirs, image, weight, given)},
        limits.fma_peak(2 * given.numel() * c * taps**2),
    )


ROWS: dict[str, Callable[[], Iterator[Case]]] = {
    "conv2d": lambda: (convolution("result", *layer) for layer in LAYERS),
    "conv2d_image_gradient": lambda: (convolution("image", *layer) for layer in LAYERS),
    "conv2d_filter_gradient": lambda: (convolution("filter", *layer) for layer in LAYERS),
}
