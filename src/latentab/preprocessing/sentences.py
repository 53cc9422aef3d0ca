"""Encoding text with a sentence-transformers model, followed by PCA.

Only the model's name is saved, not its weights. To detect a model that has changed since fitting,
the vector of one fixed sentence, called the probe, is saved too.
"""

import os
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from latentab.base.errors import InputError, require_extra
from latentab.config.sections import TextSettings

# Saved encoders contain the vector of this sentence, so it must never change.
_PROBE = "A parcel of 12 books reached Köln two days late, and nobody minded."
_PROBE_TOLERANCE = 1e-3
_REMEMBERED_TEXTS = 50_000


@dataclass(frozen=True, eq=False)
class Sentences:
    """A fitted sentence encoder. ``width`` below is the size of the model's own vectors."""

    model: str
    """A model's name on the Hugging Face hub, or the absolute path of its folder."""
    probe: np.ndarray
    """The model's vector for the probe sentence at fit time, of shape ``[width]``."""
    mean: np.ndarray
    """The mean that PCA subtracts, of shape ``[width]``."""
    projection: np.ndarray
    """The principal components, of shape ``[width, size]``."""

    @classmethod
    def fit(cls, texts: pl.Series, settings: TextSettings, seed: int) -> Self:
        """Fit on ``texts``, which must be two or more distinct strings."""
        from sklearn.decomposition import PCA

        folder = Path(name := str(settings.model)).expanduser()
        model = _open(name := str(folder.resolve()) if folder.is_dir() else name)
        vectors = model.vectors(texts.to_list())
        size = min(settings.dimensions, len(vectors) - 1, vectors.shape[1])
        pca = PCA(size, random_state=seed).fit(vectors)
        return cls(name, model.probe, pca.mean_, pca.components_.T)

    def encode(self, texts: pl.Series) -> np.ndarray:
        """Return an array of shape ``[texts, size]``."""
        model = _open(self.model)
        if model.probe.shape != self.probe.shape or (
            np.linalg.norm(model.probe - self.probe) > _PROBE_TOLERANCE * np.linalg.norm(self.probe)
        ):
            raise InputError(
                f"the text model {self.model!r} has changed since this encoder was fitted, and "
                "gives different vectors. Restore the earlier model, or train a new version."
            )
        return (model.vectors(texts.to_list()).astype(np.float64) - self.mean) @ self.projection


def require_library() -> None:
    """Raise ``InputError`` if sentence-transformers is not installed."""
    require_extra("sentence_transformers", "sentences", "text.model")


class _Model:
    """A loaded model that caches its vectors, because a run encodes the same rows several times."""

    def __init__(self, name: str) -> None:
        require_library()
        for key in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS"):
            os.environ.setdefault(key, "1")
        if name.startswith(("/", ".", "~")) and not Path(name).is_dir():
            raise InputError(f"the text model's folder {name} does not exist.")
        from sentence_transformers import SentenceTransformer

        try:
            self._network = SentenceTransformer(name, device="cpu", trust_remote_code=False)
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(
                f"cannot load the text model {name!r} ({cause}). text.model takes the name of a "
                "sentence-transformers model on the Hugging Face hub, or a folder that holds one."
            ) from error
        self._known: dict[str, np.ndarray] = {}
        # A tokenizer must not be used by two threads at once.
        self._lock = threading.Lock()
        self.probe = self.vectors([_PROBE])[0]

    def vectors(self, texts: list[str]) -> np.ndarray:
        with self._lock:
            if len(self._known) > _REMEMBERED_TEXTS:
                self._known.clear()
            if new := [text for text in texts if text not in self._known]:
                made = self._network.encode(new, show_progress_bar=False)
                self._known.update(zip(new, made.astype(np.float32), strict=True))
            return np.stack([self._known[text] for text in texts])


@cache
def _open(name: str) -> _Model:
    return _Model(name)
