"""More threads than this machine may have cores, so that they take each other's work."""

import threading

import kintile as kt
import numpy as np

SIXTY_FOUR = """
import formulas
from formulas import assert_close, normal
a, b = normal(1500, 700), normal(700, 1900, seed=1)
q, k, v = (normal(2, 5, 1100, 64, seed=at) for at in range(3))
x = normal(6000, 3000)
wide = np.exp(x.astype("d"))
for call, exact in [
    (lambda: kt.matmul(a, b), a.astype("d") @ b),
    (lambda: kt.attention(q, k, v, causal=True), formulas.attention(q, k, v, causal=True)),
    (lambda: kt.softmax(x), wide / wide.sum(1, keepdims=True)),
]:
    first = call()
    assert_close(first, exact)
    for _ in range(4):
        np.testing.assert_array_equal(call(), first)
print(kt.Machine("host").mesh)
"""


def test_results_are_right_and_the_same_from_run_to_run(python, request):
    folder = str(request.path.parent)
    for threads in 3, 64:
        done = python(SIXTY_FOUR, OMP_NUM_THREADS=str(threads), PYTHONPATH=folder)
        assert done.stdout.strip() == f"(1, {threads})"


def test_threads_that_share_a_kernel_each_get_their_own_shapes():
    kernel, wrong = kt.compile(kt.kernels.softmax()), []

    def work(first):
        for length in [*range(first, first + 6)] * 20:
            found = kernel(np.zeros((3, length), "f"))
            if found.shape != (3, length) or not np.allclose(found, 1 / length):
                wrong.append(length)

    threads = [threading.Thread(target=work, args=(first,)) for first in range(1, 9)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == []
