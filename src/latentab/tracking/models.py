"""Logging the encoder and the predictors as MLflow models that take raw rows."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from textwrap import shorten
from urllib.parse import urlsplit
from urllib.request import url2pathname

import mlflow
import yaml
from mlflow.entities import LoggedModelOutput

from latentab.applying.loaded_version import LoadedVersion
from latentab.applying.store_link import StoreLink
from latentab.derived.derivation import Derivation
from latentab.evaluation.predictor import Predictor
from latentab.feature_store.files import files_in, share
from latentab.feature_store.layout import VersionFolder
from latentab.feature_store.manifest import Description
from latentab.tracking.carried_code import CODE, code_archive, requirements
from latentab.tracking.client import Run
from latentab.tracking.serving import ARTIFACT
from latentab.tracking.signatures import input_types, signature_of

_MAX_TAG = 5000


class ModelLogger:
    """Logs models that have most of their files in common.

    Each holds its fitted parts, and the place of the store that has its logs and side tables. Where
    MLflow keeps them on a local disk, a file is written once and the other models get hard links.
    """

    def __init__(self, scratch: Path, link: StoreLink, derivation: Derivation) -> None:
        self._scratch, self._written = scratch, dict[Path, Path]()
        self._templates: dict[tuple[str, ...], Path] = {}
        (scratch / CODE).write_bytes(code_archive())
        derivation.save(shared := VersionFolder(scratch / "shared"))
        link.save(shared.path)
        self._shared = files_in(shared.path)

    def log(self, run: Run, name: str, loaded: LoadedVersion, predictor: Path | None = None) -> str:
        """Log the encoder, or the predictor in that folder, and return the model's id.

        ``mlflow.pyfunc.log_model`` would do the same, but only to the process-wide tracking URI.
        """
        client, template = run.client, self._template(loaded, predictor)
        parameters = client.get_run(run.id).data.params
        tags = {"latentab.inputs": shorten(", ".join(input_types(loaded)), _MAX_TAG)}
        logged = client.create_logged_model(run.experiment_id, name, run.id, tags, parameters)
        model_id, place, status = logged.model_id, urlsplit(logged.artifact_location), "FAILED"
        is_local = place.scheme == "file"
        try:
            folder = Path(url2pathname(place.path) if is_local else mkdtemp(dir=self._scratch))
            own = loaded.artifact_files(predictor) | self._shared
            files = {f"artifacts/{ARTIFACT}/{inside}": path for inside, path in own.items()}
            files |= files_in(template) | {CODE: self._scratch / CODE}
            described = yaml.safe_load(files.pop("MLmodel").read_bytes())
            for inside, path in files.items():
                self._write(path, folder / inside)
            described |= {
                "artifact_path": logged.artifact_location,
                "run_id": run.id,
                "model_id": model_id,
                "model_uuid": model_id,
                "model_size_bytes": sum(path.stat().st_size for path in files.values()),
                "metadata": {"input_columns": input_types(loaded)},
                "signature": signature_of(loaded, predicts=predictor is not None).to_dict(),
            }
            # MLflow's own writer is pure Python, and takes seconds for a wide table's signature.
            text = yaml.dump(described, Dumper=yaml.CSafeDumper, sort_keys=False)
            (folder / "MLmodel").write_text(text, "utf-8")
            if not is_local:
                client.log_model_artifacts(model_id, str(folder))
            client.log_outputs(run.id, [LoggedModelOutput(model_id, step=0)])
            status = "READY"
        finally:
            client.finalize_logged_model(model_id, status)
        return model_id

    def _write(self, source: Path, target: Path) -> None:
        """The first is a copy, so that nothing done to MLflow's files can change the store's."""
        target.parent.mkdir(parents=True, exist_ok=True)
        if source in self._written:
            share(self._written[source], target)
        else:
            self._written[source] = shutil.copyfile(source, target)

    def _template(self, loaded: LoadedVersion, predictor: Path | None) -> Path:
        """Return a saved model without its artifact and signature. Saving one is slow."""
        model, kind = loaded.model, Predictor.candidate_in(predictor).model if predictor else None
        pins = requirements(kind, model.preprocessor.columns)
        if pins not in self._templates:
            folder = Path(mkdtemp(dir=self._scratch))
            (folder / ARTIFACT).mkdir()
            mlflow.pyfunc.save_model(
                folder / "model",
                python_model=str(Path(__file__).with_name("model_script.py")),
                artifacts={ARTIFACT: str(folder / ARTIFACT)},
                pip_requirements=list(pins),
            )
            for compiled in list(folder.rglob("__pycache__")):
                shutil.rmtree(compiled)
            self._templates[pins] = folder / "model"
        return self._templates[pins]


@contextmanager
def logging_models(
    home: Path, description: Description, files: VersionFolder
) -> Iterator[ModelLogger]:
    link = StoreLink.to(home, description.name, description.space)
    with TemporaryDirectory() as scratch:
        yield ModelLogger(Path(scratch), link, Derivation.load(files))
