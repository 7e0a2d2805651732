"""Float32 stays exact in torch. These need no GPU: they watch the calls that CUDA would get."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from tonewire import codec
from tonewire.codec.nn import Codec
from tonewire.codec.nn.convolution import CausalConv
from tonewire.codec.nn.float32 import conv1d_by_products, exact_products
from tonewire.codec.spec.blocks import ConvConfig

MATMUL = torch.backends.cuda.matmul


class Calls(TorchFunctionMode):
    """Notes each function, with the precision that CUDA's products had then."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_function__(self, function, _, args=(), kwargs=None):
        self.seen.add((function, MATMUL.fp32_precision))
        return function(*args, **kwargs or {})


@pytest.fixture
def caller_wants_tf32():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")
    MATMUL.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision = "none"


@pytest.mark.parametrize(
    ("taps", "stride", "dilation", "groups"),
    [(1, 1, 1, 1), (7, 1, 1, 1), (8, 4, 1, 1), (2, 1, 1, 6), (7, 1, 3, 6)],
)
def test_products_give_the_convolution(taps, stride, dilation, groups):
    random = torch.Generator().manual_seed(0)
    shapes = (2, 24, 6), (12, 6 // groups, taps), (12,)
    x, weight, bias = (torch.randn(shape, generator=random) for shape in shapes)
    expected = F.conv1d(x.mT, weight, bias, stride, 0, dilation, groups).mT
    torch.testing.assert_close(
        conv1d_by_products(x, weight, bias, stride, dilation, groups), expected
    )


def test_on_cuda_no_convolution_goes_to_cudnn_and_no_switch_moves():
    class OnCuda(torch.Tensor):
        is_cuda = True

    conv, x = CausalConv(ConvConfig("c", 4, 6, taps=6, stride=3)), torch.randn(1, 9, 4)
    with Calls() as calls, exact_products():
        out, _ = conv.forward(x.as_subclass(OnCuda), None)
    torch.testing.assert_close(out.as_subclass(torch.Tensor), conv.forward(x, None)[0])
    assert F.conv1d not in {function for function, _ in calls.seen}
    assert {precision for _, precision in calls.seen} == {MATMUL.fp32_precision}
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.usefixtures("caller_wants_tf32")
def test_the_callers_tf32_is_suspended_for_codes_and_then_restored(speech):
    model, net = codec.load("mini", "torch"), Codec.load("mini")
    with Calls() as calls:
        model.encode(speech[:2000])
        net.encode(torch.tensor(speech[:2000].T[None]))
    assert {precision for function, precision in calls.seen if function is F.linear} == {"ieee"}
    assert torch.get_float32_matmul_precision() == "high"
    assert MATMUL.allow_tf32


@pytest.mark.usefixtures("caller_wants_tf32")
def test_calls_that_overlap_restore_it_only_when_the_last_has_ended():
    first, second = exact_products(), exact_products()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert MATMUL.fp32_precision == "ieee"
    second.__exit__(None, None, None)
    assert MATMUL.fp32_precision == "tf32"


def test_the_callers_autocast_does_not_reach_the_backend(speech):
    model = codec.load("mini", "torch")
    with torch.autocast("cpu", torch.bfloat16):
        inside = model.latent(speech[:9000])
    np.testing.assert_array_equal(inside, model.latent(speech[:9000]))
