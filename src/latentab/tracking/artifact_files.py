"""Changing and erasing the files of an MLflow run or model, wherever they are kept.

Some artifact stores cannot delete, and some only seem to. So a file that stays is emptied, and the
result is always checked.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from latentab.feature_store.files import describe_all
from latentab.tracking.backend import tracking_uri


class KeptError(OSError):
    """Files that had to go are still there."""


class ArtifactFiles:
    def __init__(self, home: Path, uri: str) -> None:
        self.uri, self._files = uri, get_artifact_repository(uri, tracking_uri=tracking_uri(home))

    def sizes(self, folder: str | None = None) -> dict[str, int | None]:
        found = dict[str, int | None]()
        for each in self._files.list_artifacts(folder):
            found |= self.sizes(each.path) if each.is_dir else {each.path: each.file_size}
        return found

    def erase(self) -> None:
        self._delete(None)
        self._blank(list(self.sizes()))

    def edit(self, change: Callable[[Path], bool]) -> bool | None:
        """Return whether ``change`` made a difference to a local copy, which is then sent back.

        If it returns False, nothing is sent, and the result is None.
        """
        if not any(size != 0 for size in self.sizes().values()):
            return False
        with TemporaryDirectory() as scratch:
            folder = Path(self._files.download_artifacts("", scratch))
            before = describe_all(folder, {})
            if not change(folder):
                return None
            after = describe_all(folder, {})
            # A changed file is deleted too, since writing over it would change its hard links.
            for name in (name for name in before if after.get(name) != before[name]):
                self._delete(name)
            for name in (name for name in after if after[name] != before.get(name)):
                self._write(folder / name, name)
        if before != after:
            self._blank([name for name in self.sizes() if name in before and name not in after])
        return before != after

    def _delete(self, name: str | None) -> None:
        with suppress(MlflowException, NotImplementedError, OSError):
            self._files.delete_artifacts(name)

    def _write(self, path: Path, name: str) -> None:
        try:
            self._files.log_artifact(str(path), name.rpartition("/")[0] or None)
        except Exception as error:  # each store raises its own client's
            cause = type(error).__name__
            raise KeptError(
                f"{self.uri} can be neither deleted nor overwritten ({cause})"
            ) from error

    def _blank(self, names: list[str]) -> None:
        with TemporaryDirectory() as scratch:
            for name in names:
                (empty := Path(scratch, Path(name).name)).touch()
                self._write(empty, name)
        if names and any(size for name, size in self.sizes().items() if name in names):
            raise KeptError(f"{self.uri} can be neither deleted nor overwritten")
