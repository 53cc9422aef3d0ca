"""The stage step: gather the earlier steps' files into one folder, and describe it."""

import hashlib
from dataclasses import dataclass

import polars as pl

from latentab import __version__
from latentab.config import Roles
from latentab.feature_store.files import describe, share_folder
from latentab.feature_store.layout import SUITE, VersionFolder
from latentab.feature_store.manifest import ColumnsRecord, Description, LookupRecord
from latentab.learned.warm_start import lookups_of
from latentab.pipeline.state.result import StepResult, files_in_step
from latentab.pipeline.steps.decide import Decided
from latentab.pipeline.steps.derive import Table
from latentab.pipeline.steps.embed import Embedded
from latentab.pipeline.steps.explain import Explained
from latentab.pipeline.steps.lookups import write_lookups
from latentab.pipeline.steps.prepare import Prepared
from latentab.pipeline.steps.pretrain import Pretrained
from latentab.pipeline.steps.split import Splits
from latentab.pipeline.steps.train import Champion, Trained
from latentab.pipeline.steps.validate import Validated
from latentab.pipeline.warm_start import spaces_behind


@dataclass(frozen=True)
class Learned:
    """The results of the steps from validate to train, which a run and a sweep have in common."""

    validated: Validated
    table: Table
    splits: Splits
    prepared: Prepared
    encoder: Pretrained
    embedded: Embedded
    trained: Trained | None
    """None if there is no target."""


@dataclass(frozen=True)
class Fit:
    """The encoder that is to be published, with the rows and the champion that belong to it."""

    encoder: Pretrained
    embedded: Embedded
    champion: Champion | None


@dataclass(frozen=True)
class Staged(StepResult):
    """All of a version's files but the manifest."""

    description: Description


def stage(
    learned: Learned, fit: Fit, decided: Decided, explained: Explained | None, config: Roles
) -> Staged:
    table, snapshot, encoder = learned.table, learned.table.snapshot, fit.encoder
    files = files_in_step(folder := table.work.new_folder("stage"))
    for result in (learned.validated, table, encoder, fit.embedded, fit.champion, explained):
        if result:
            share_folder(result.files.path, files.path)
    evaluation = learned.trained.evaluation if learned.trained else None
    settings = config.model_dump(mode="json", exclude={"data", "dask", "force", "append"})
    if snapshot.target and evaluation:
        settings |= {"task": snapshot.target.task, "metric": evaluation.metric}
    schema, space = pl.read_parquet_schema(files.parts[0].read_bytes()), _space(files)
    results = (snapshot, *vars(learned).values(), *vars(fit).values())
    description = Description(
        name=table.work.name,
        made_by="run",
        latentab_version=__version__,
        parent_version=snapshot.current if snapshot.keeps_rows else None,
        fingerprint=snapshot.fingerprint,
        suite_digest=snapshot.suite_digest or describe(files.validation / SUITE).sha256,
        deleted=snapshot.deleted_digest,
        read_at=snapshot.read_at,
        space=space,
        n_rows=table.source.n_rows,
        types={name: str(dtype) for name, dtype in schema.items()},
        columns=ColumnsRecord(
            source=list(snapshot.source.schema),
            derived=table.derived_columns,
            embedding=encoder.model.embedding_columns,
            scores=encoder.model.score_columns,
        ),
        config={"data": snapshot.data.location, **settings},
        data=snapshot.data,
        validation=learned.validated.record,
        derivation=table.derivation,
        inputs=table.inputs,
        split=learned.splits.record,
        memory=learned.splits.memory,
        encoder=encoder.record,
        curves=encoder.curves,
        lookups=_lookups(files, table, encoder, space),
        evaluation=evaluation,
        promotion=decided.promotion,
        shortfall=decided.promotion.shortfall,
        warnings=list(dict.fromkeys(text for each in results if each for text in each.warnings)),
    )
    return Staged(table.work, folder, [], description)


def _lookups(
    files: VersionFolder, table: Table, encoder: Pretrained, space: str
) -> dict[str, LookupRecord]:
    model = encoder.model
    if model.network is None or not model.network.encoder.publishes_vectors:
        return {}
    lookups, spaces = lookups_of(model, model.network.serving), spaces_behind(space, encoder.record)
    return write_lookups(
        files, lookups, model.embedding_columns, table.members or table.source, spaces
    )


def _space(version: VersionFolder) -> str:
    """Hash the encoder's files. Two versions' learned columns are comparable if these are equal."""
    digest = hashlib.sha256()
    for path in sorted(version.encoder.iterdir()):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
