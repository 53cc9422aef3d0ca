"""Training with ``compile``."""

from functools import partial

import pytest
import torch._inductor.config

from latentab.base.errors import InputError
from latentab.encoders.training.loop import Options
from networks import examples, fit

COMPILED = Options(compile=True)


@pytest.mark.parametrize("name", ["auto", "recontab"])
def test_a_step_is_traced_once_and_gives_the_same_losses(name, monkeypatch):
    """torch's eager backend traces the step, but spares the minute that generating code takes."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    torch.compiler.reset()
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        plain, compiled = (fit(name, examples(200), o, epochs=12)[1] for o in (Options(), COMPILED))
    assert len(plain.checks) > 1
    for expected, found in zip(plain.checks, compiled.checks, strict=True):
        assert found == pytest.approx(expected, rel=1e-3)


def test_a_missing_compiler_is_named_with_its_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with (
        torch._inductor.config.patch({"cpp.cxx": (str(tmp_path / "g++"),)}),
        pytest.raises(InputError, match=r"No working C\+\+ compiler.*set compile to false"),
    ):
        fit("vime", examples(200, width=5), COMPILED)
