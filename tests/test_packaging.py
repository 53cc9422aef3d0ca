import subprocess
import sys
import tomllib

from packaging.requirements import Requirement
from packaging.version import Version

from support import ROOT


def test_every_package_is_listed_for_the_wheel():
    tool = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([package, *init.parent.relative_to(ROOT / folder).parts])
        for package, folder in tool["package-dir"].items()
        for init in (ROOT / folder).rglob("__init__.py")
    }
    assert found == set(tool["packages"])


def test_the_lowest_constraints_are_the_lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name != "lint"]
    required = [Requirement(line) for lines in (project["dependencies"], *extras) for line in lines]
    lines = (ROOT / "constraints-lowest.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for requirement in required:
        (bound,) = (each.version for each in requirement.specifier if each.operator == ">=")
        assert Version(pins[requirement.name]) == Version(bound), requirement.name


def imported_by(code):
    report = "print(*{name.partition('.')[0] for name in sys.modules}, file=sys.stderr)"
    script = f"import sys\n{code}\n{report}"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stderr.split())


def test_the_encoders_need_only_torch_and_numpy():
    ours = imported_by(
        "from latentab.encoders import alignment, auto, entity, recontab, tabtransformer, vime\n"
        "from latentab.encoders.training import fine_tuning"
    )
    assert ours - imported_by("import numpy, torch") - sys.stdlib_module_names == {"latentab"}


def test_help_loads_no_library():
    ours = imported_by(
        "from latentab.cli.main import main\ntry: main(['--help'])\nexcept SystemExit: pass"
    )
    assert ours - imported_by("") - sys.stdlib_module_names == {"latentab"}
