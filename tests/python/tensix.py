"""Modules that are emitted for Tenstorrent, run in Tenstorrent's simulator."""

import shutil
import sys
import tempfile
import weakref
from pathlib import Path
from unittest import mock

import kintile as kt
from emitted import imported, to_array, to_tensor
from ttl import sim
from ttl.sim import copyhandlers, greenlet_scheduler

# Importing the simulator makes torch.bfloat16 mean f32, for this whole process.
sim.ttnn.set_disable_float32_promotion(True)
# The wheel lacks a file that this needs, and its failure would hide a kernel's own error.
greenlet_scheduler.print_diagnostic_error = lambda *arguments: None


def send_has_arrived(handler, block, pipe):
    return not copyhandlers._get_or_create_pipe_entry(pipe)["queue"]


class Simulated:
    def __init__(self, algorithm, mesh, schedule=None, sizes=None, dtype="f32"):
        folder = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, folder)
        machine = kt.Machine("wormhole", mesh) if isinstance(mesh, tuple) else mesh
        kt.emit(algorithm, machine, schedule, sizes, dtype, folder=folder, target="tt-lang")
        (path,) = Path(folder).iterdir()
        self.load(path)

    @classmethod
    def of_file(cls, path):
        kernel = cls.__new__(cls)
        kernel.load(path)
        return kernel

    def load(self, path):
        self.path, self.text = path, path.read_text()
        # As the program tt-lang-sim does.
        with mock.patch.dict(sys.modules, ttl=sim.ttl, ttnn=sim.ttnn):
            self.function = getattr(imported(path), path.stem)

    def __call__(self, *arrays, **params):
        """The results, as a list of arrays.

        The simulator's pipes hold any number of blocks. The chip's hold none, so here a send waits
        for its receivers, and a program that would deadlock on the chip does so here too.
        """
        with mock.patch.object(copyhandlers.BlockToPipeHandler, "can_wait", send_has_arrived):
            found = self.function(*(to_tensor(array).cpu() for array in arrays), **params)
        return [to_array(x) for x in (found if isinstance(found, tuple) else [found])]
