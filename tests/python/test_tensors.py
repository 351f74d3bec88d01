"""Unusual tensors as inputs and as `out`, and the storage of results."""

import kintile as kt
import numpy as np
import pytest
import torch
from calls import ROWS, lookup_in_pytorch, lookup_kernel
from models import assert_near
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor

KERNEL = kt.compile(kt.kernels.softmax())
SOFTMAXES = {"ready": kt.softmax, "own": KERNEL}
DIRECT_CALLS = {
    "profile": lambda x: KERNEL.profile(x)[0],
    "reference": kt.reference(kt.kernels.softmax()),
}


def drawn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", SOFTMAXES)
def test_a_wrapper_with_no_storage_gets_the_right_value(name):
    a, b = drawn(4, 3), -drawn(4, 3)
    found = SOFTMAXES[name](TwoTensor(a, b)[1:])
    assert_near(found.a, a[1:].double().softmax(-1))
    assert_near(found.b, b[1:].double().softmax(-1))


@pytest.mark.parametrize("name", DIRECT_CALLS)
def test_a_wrapper_is_refused_where_pytorch_cannot_unwrap_it(name):
    with pytest.raises(TypeError, match=r"plain (CPU )?tensor"):
        DIRECT_CALLS[name](TwoTensor(drawn(4, 3), drawn(4, 3))[1:])


def test_a_subclass_keeps_its_class():
    class Tagged(torch.Tensor):
        pass

    found = kt.softmax(drawn(2, 3).as_subclass(Tagged))
    assert type(found) is Tagged
    assert_near(found.as_subclass(torch.Tensor), drawn(2, 3).double().softmax(-1))


def test_a_dtensor_is_refused_by_name(python):
    script = """
import torch, torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, distribute_tensor
from torch.testing._internal.distributed.fake_pg import FakeStore
dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
x = distribute_tensor(torch.ones(4, 3), DeviceMesh("cpu", [0]), [Replicate()])
kernel = kt.compile(kt.kernels.softmax())
for call in kt.softmax, kernel, lambda x: kt.softmax(torch.ones(x.shape), out=x):
    for given in x, x[1:]:
        try:
            with torch.no_grad():
                call(given)
        except TypeError as error:
            print(error)
"""
    message = "a kernel takes no DTensor; pass its .full_tensor() or .to_local()\n"
    assert python(script).stdout == 6 * message


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SOFTMAXES | DIRECT_CALLS)
@pytest.mark.parametrize(
    "make",
    [
        torch.Tensor.to_sparse,
        torch.Tensor.to_sparse_csr,
        lambda x: torch.nested.nested_tensor(list(x)),
        lambda x: torch.nested.nested_tensor([x[0], x[1, 1:]], layout=torch.jagged),
    ],
)
def test_sparse_and_nested_tensors_are_refused(make, name):
    with pytest.raises(TypeError, match=r"dense tensor on the CPU|plain CPU tensors"):
        (SOFTMAXES | DIRECT_CALLS)[name](make(drawn(2, 3)))


def test_a_tensor_of_zeros_that_has_no_memory():
    assert kt.softmax(torch._efficientzerotensor(3, 4)[1:]).tolist() == [[0.25] * 4] * 2


@pytest.mark.parametrize("start", [0, 1])
def test_a_tensor_whose_storage_was_freed_is_refused(start):
    x = torch.ones(3, 4)[start:]
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="x has elements, but its storage has been freed"):
        kt.softmax(x)


def test_a_negated_view_under_autograd_and_as_out():
    x = drawn(2, 3).requires_grad_()
    assert_near(kt.softmax(torch._neg_view(x)), (-x).double().softmax(-1))
    out = torch._neg_view(torch.zeros(2, 3))
    kt.softmax(x.detach(), out=out)
    assert_near(out, x.double().softmax(-1))


def test_an_array_beside_a_tensor_that_requires_grad():
    a, b = drawn(2, 3).requires_grad_(), np.arange(12, dtype=">f4").reshape(3, 4)[::-1]
    kt.matmul(a, b).sum().backward()
    assert a.grad.tolist() == [[38, 22, 6]] * 2


def test_a_default_device_does_not_move_results():
    x = drawn(2, 3)
    with torch.device("meta"):
        found = kt.softmax(x)
    assert_near(found, x.double().softmax(-1))


def test_every_out_gets_a_new_version():
    table, weight = drawn(4, 6), drawn(6, 3)
    out = torch.empty(5, 3), torch.empty(5, dtype=torch.int64), torch.empty(5)
    lookup_kernel()(table, ROWS, weight, gain=1, out=out)
    assert [x._version for x in out] == [1, 1, 1]
    torch.testing.assert_close(out, lookup_in_pytorch(table, ROWS, weight, 1))


@pytest.mark.parametrize("call", [kt.softmax, KERNEL, KERNEL.profile])
def test_an_out_that_is_in_a_graph_is_refused(call):
    out = torch.ones(2, 3, requires_grad=True) * 2
    with pytest.raises(TypeError, match="require grad"):
        call(drawn(2, 3), out=out)
    assert (out == 2).all()


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_an_out_loses_its_old_tangent():
    with forward_ad.dual_level():
        out = forward_ad.make_dual(torch.ones(2, 3), torch.ones(2, 3))
        kt.softmax(drawn(2, 3), out=out)
        assert not forward_ad.unpack_dual(out).tangent.any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("length", [0, 10, 10_000, 100_000, 3_000_000])
@pytest.mark.parametrize("name", SOFTMAXES)
def test_a_result_can_grow(name, length, dtype):
    found = SOFTMAXES[name](drawn(1, length).to(dtype))
    before = found.clone()
    found.resize_(2, length + 1)
    assert found.view(-1)[:length].equal(before[0])
    assert_near(before, drawn(1, length).to(dtype).double().softmax(-1), 0.01, floor=0)


@pytest.mark.parametrize("name", SOFTMAXES)
def test_a_freed_result_is_used_again(name):
    x = drawn(7, 11_111)
    address = SOFTMAXES[name](x).data_ptr()
    # This would take the memory, had it gone back to the allocator.
    other = torch.empty_like(x)
    assert SOFTMAXES[name](x).data_ptr() == address != other.data_ptr()


HOLDERS = {
    "view": lambda y: y[1:],
    "detached": torch.Tensor.detach,
    "array": torch.Tensor.numpy,
    "storage": torch.Tensor.untyped_storage,
    "dlpack": torch.utils.dlpack.to_dlpack,
    "graph": lambda y: y * torch.ones(1, requires_grad=True),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_result_that_is_held_is_not_used_again(holder):
    x = drawn(7, 11_113)
    result = kt.softmax(x)
    address, held = result.data_ptr(), HOLDERS[holder](result)
    del result
    assert kt.softmax(x).data_ptr() != address
    del held


@pytest.mark.parametrize("change", [torch.Tensor.share_memory_, torch.Tensor.numpy])
def test_a_storage_that_has_been_lent_out_is_not_used_again(change):
    x = drawn(7, 11_117)
    change(kt.softmax(x))
    storage = kt.softmax(x).untyped_storage()
    assert storage.resizable()
    assert not storage.is_shared()
