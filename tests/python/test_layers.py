"""scripts/check-layers, on small checkouts with planted faults."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check-layers"

SOUND = {
    "include/kintile/machine.h": "bool is_host() const;",
    "support/text.h": "#include <kintile/machine.h>\n#include <vector>",
    "machine/spec.h": "enum class MachineKind { Host };",
    "compiler/target.h": '#include "machine/spec.h"',
    "compiler/pipeline.h": '#include "compiler/lower/lower.h"',
    "compiler/lower/lower.h": '#include "compiler/target.h"\n#include "support/text.h"',
    "compiler/loops/loops.h": '// Not is_host.\nbool b = node.kind == read; Machine m("host");',
    "compiler/trace/trace.h": '#include "compiler/loops/loops.h"',
    "targets/backend.h": '#include "compiler/pipeline.h"',
    "targets/cpu/calls.h": '#include "targets/cpu/codegen/body.h"',
    "targets/cpu/codegen/body.h": "#include <Halide.h>",
    "targets/mpi/job.h": '#include "targets/cpu/calls.h"\nbool b = name == "mpi";',
    "targets/new/backend.h": '#include "targets/backend.h"',
    "targets/new/print/print.h": '#include "targets/new/backend.h"',
    "runtime/backends.cpp": '#include "targets/new/backend.h"\nauto kind = machine.spec().kind;',
    "python/kintile/__init__.py": "from kintile import a\nfrom kintile.b import name",
    "python/kintile/a.py": '"""Not is_host."""\nfrom kintile import b\nmachine = given or "host"',
    "python/kintile/b.py": "name = rule.kind",
}


def check(folder, files):
    subprocess.run(["git", "init", "-q", folder], check=True)
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text + "\n")
    done = subprocess.run([sys.executable, SCRIPT, folder], capture_output=True, text=True)
    assert done.stderr == ""
    assert done.returncode == bool(done.stdout)
    return done.stdout


def test_a_sound_checkout_passes(tmp_path):
    assert check(tmp_path, SOUND) == ""


@pytest.mark.parametrize(
    ("path", "header", "finding"),
    [
        ("support/x.h", '"machine/spec.h"', ":2: support may not include machine/spec.h"),
        ("support/x.h", "<machine/spec.h>", ":2: support may not"),
        ("support/x.h", '"../machine/spec.h"', ":2: support may not"),
        ("include/kintile/x.h", '"support/text.h"', ":2: include/kintile may not"),
        ("compiler/lower/x.h", '"compiler/pipeline.h"', ":2: compiler/lower may not"),
        ("compiler/target.h", '"compiler/lower/lower.h"', ":2: compiler/target.h may not"),
        ("compiler/loops/x.h", '"compiler/trace/trace.h"', ":2: compiler/loops may not"),
        ("targets/x.h", '"targets/cpu/calls.h"', ":2: targets may not"),
        ("targets/other/x.h", '"targets/cpu/calls.h"', ":2: targets/other may not"),
        ("targets/other/x.h", '"targets/new/backend.h"', ":2: targets/other may not"),
        ("targets/cpu/export/x.h", "<Halide.h>", ":2: only targets/cpu/codegen/ may include"),
        ("compiler/extra/x.h", "<vector>", ": its folder is not in the table"),
        ("targets/cpu/extra/x.h", "<vector>", ": its folder is not in the table"),
    ],
)
def test_a_wrong_include_is_found(tmp_path, path, header, finding):
    [line] = check(tmp_path, SOUND | {path: f"// A note.\n#include {header}"}).splitlines()
    assert line.startswith(path + finding)


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("cost/x.cpp", "using enum MachineKind;"),
        ("cost/x.cpp", "int kind = int(target.spec().kind);"),
        ("cost/x.cpp", 'bool b = say("//") && machine.is_host();'),
        ("cost/x.cpp", "bool b = has_cores();"),
        ("runtime/x.cpp", 'bool b = machine.name() != "mpi";'),
        ("python/bindings/x.cpp", 'bool b = "host" == name;'),
        ("python/kintile/x.py", "b = _core.is_mpi(machine)"),
        ("python/kintile/x.py", "b = machine.name == 'host'"),
        ("python/kintile/x.py", 'b = machine.name in ("dojo", "mpi")'),
    ],
)
def test_asking_for_the_kind_is_found(tmp_path, path, code):
    [line] = check(tmp_path, SOUND | {path: "\n" + code}).splitlines()
    assert line.startswith(f"{path}:2: ")
    assert "asks which kind of machine" in line


@pytest.mark.parametrize(
    "code",
    [
        "import kintile.a",
        "from . import a",
        "def later():\n    from kintile.a import machine",
        "if TYPE_CHECKING:\n    from kintile import a",
        "import kintile as kt",
        "from kintile import name",
    ],
)
def test_an_import_cycle_is_found(tmp_path, code):
    found = check(tmp_path, SOUND | {"python/kintile/b.py": code})
    assert "import cycle" in found
    assert "kintile.b -> kintile" in found
