"""Python code that reads a version of the store, or trains on it, without latentab."""

import glob
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from latentab.places.paths import is_url

_WAYS = {
    "columns": "add the stored columns to LightGBM's features",
    "start": "start LightGBM from the stored score, as its init_score",
    "linear": "fit a linear model on the embedding",
}
_LABEL_TYPES = {str: "String", bool: "Boolean", int: "Int64", float: "Float64"}
_INVERSES = {"log": "np.exp(margins)", "log1p": "np.expm1(margins)"}
# Expressions in the labels ``y``, the predictions ``p``, the predicted classes and the weights.
_SCORES = {
    "auroc": "metrics.roc_auc_score(y, p{weighted})",
    "accuracy": "metrics.accuracy_score(y, {classes}{weighted})",
    "log_loss": "metrics.log_loss(y, p, labels=range({n_classes}){weighted})",
    "macro_f1": 'metrics.f1_score(y, {classes}, average="macro"{weighted})',
    "average_precision": "np.mean([metrics.average_precision_score(y == c, {share}{weighted}) "
    "for c in {positives}])",
    "rmse": "metrics.root_mean_squared_error(y, p{weighted})",
    "mae": "metrics.mean_absolute_error(y, p{weighted})",
    "mape": "np.average(np.abs(p[y != 0] / y[y != 0] - 1){nonzero})",
    "rmspe": "np.average((p[y != 0] / y[y != 0] - 1) ** 2{nonzero}) ** 0.5",
}


def reading_snippets(data: Path | str) -> dict[str, str]:
    """Return, for each library, one line that reads the Parquet files in the folder ``data``.

    In a bucket, ``data`` is instead the URL of the index that lists them.
    """
    if is_url(data):
        return {"polars": _reading(data, "polars")}
    return {
        "polars": _reading(data, "polars"),
        "pandas": f"pandas.read_parquet({str(data)!r})",
        "duckdb": f"duckdb.read_parquet({_files(data)!r})",
    }


def usage_advice(usage: Mapping[str, Any]) -> str:
    """Return one sentence on how to use the learned columns. ``usage`` is a ``Usage``'s fields."""
    return f"The best way to use them is to {_WAYS[usage['way']]}."


def usage_snippet(data: Path | str, usage: Mapping[str, Any]) -> str:
    """Return a script that trains on the folder ``data`` as the run recommends.

    It leaves its test score in the variable ``score``, and prints it. That is ``usage["test"]``,
    unless the run was refitted or used only a sample of the rows.
    """
    model = _linear(usage) if usage["way"] == "linear" else _boosted(usage)
    body = "\n\n".join(map("\n".join, (_rows(data, usage), model, _score(usage))))
    target = usage["target"]
    imports = {
        "import lightgbm": usage["way"] != "linear",
        "import numpy as np": True,
        "import polars as pl": True,
        "from scipy import special": target["classes"],
        "from sklearn import linear_model": usage["way"] == "linear",
        "from sklearn import metrics": "metrics." in _SCORES[usage["metric"]],
    }
    header = [
        f"# To use the learned columns, {_WAYS[usage['way']]}.",
        *(line for line, needed in imports.items() if needed),
    ]
    return "\n".join([*header, "", body, ""])


def _reading(data: Path | str, polars: str) -> str:
    listed = f"{polars}.read_ndjson({str(data)!r})['files'][0].to_list()"
    return f"{polars}.read_parquet({listed if is_url(data) else repr(_files(data))})"


def _files(data: Path | str) -> str:
    return glob.escape(str(data)) + "/*.parquet"


def _rows(data: Path | str, usage: Mapping[str, Any]) -> list[str]:
    """Lines that define the labelled rows ``train`` and ``test``, and their ``labels``."""
    target, weight = usage["target"], usage["weight"]
    label = f"part[{target['column']!r}]"
    if classes := target["classes"]:
        label += f".cast(pl.{_LABEL_TYPES[type(classes[0])]})"
        label += f".replace_strict({classes!r}, range({len(classes)}), default=None)"
    else:
        label += ".cast(pl.Float64, strict=False).fill_nan(None)"
    lines = ["def labels(part):", f"    return {label}", ""]
    usable = "labels(rows).is_not_null()"
    if weight:
        lines += [
            "def weights(part):",
            f"    return part[{weight!r}].cast(pl.Float64).to_numpy()",
            "",
        ]
        usable += ", weights(rows) > 0"
    lines += [f"rows = {_reading(data, 'pl')}", f"rows = rows.filter({usable})"]
    if usage["start"]:
        lines.append(f"rows = rows.drop_nulls({usage['start'][0]!r})  # rows that have a score")
    return [*lines, 'train, test = rows.filter(_split="train"), rows.filter(_split="test")']


def _fitted_to(usage: Mapping[str, Any]) -> tuple[str, str]:
    """Expressions for the training labels and their weights."""
    weights = "weights(train) / weights(train).mean()" if usage["weight"] else ""
    return _transformed("labels(train).to_numpy()", usage["target"]), weights


def _transformed(values: str, target: Mapping[str, Any]) -> str:
    if _rescaling(target) != (0, 1):
        return "({} - {!r}) / {!r}".format(values, *_rescaling(target))
    return f"np.{target['transform']}({values})" if target["transform"] else values


def _rescaling(target: Mapping[str, Any]) -> tuple[float, float]:
    return target.get("offset", 0), target.get("scale", 1)


def _linear(usage: Mapping[str, Any]) -> list[str]:
    has_classes = usage["target"]["classes"]
    kind = "LogisticRegression" if has_classes else "Ridge"
    predict = "decision_function" if has_classes else "predict"
    settings = ", ".join(f"{key}={value!r}" for key, value in usage["parameters"].items())
    given = filter(None, ("train[embedding].cast(pl.Float64).to_numpy()", *_fitted_to(usage)))
    return [
        _listed("embedding", "[]", map(repr, usage["numbers"])),
        f"model = linear_model.{kind}({settings})",
        f"model.fit({', '.join(given)})",
        f"margins = model.{predict}(test[embedding].cast(pl.Float64).to_numpy())",
    ]


def _boosted(usage: Mapping[str, Any]) -> list[str]:
    labels, weights = _fitted_to(usage)
    arguments = ["features(train)", labels, *([f"weight={weights}"] if weights else [])]
    lines = [
        _listed("categories", "[]", map(repr, usage["categories"])),
        _listed("numbers", "[]", map(repr, usage["numbers"])),
        "levels = {c: train[c].cast(str).drop_nulls().unique().sort() for c in categories}",
        "",
        "def features(part):",
        "    columns = [part[c].cast(str).cast(pl.Enum(levels[c]), strict=False) for c in levels]",
        "    columns += [part[c] for c in numbers]",
        "    return np.column_stack([c.to_physical().cast(pl.Float64) for c in columns])",
        "",
    ]
    if usage["start"]:
        lines += ["def start(part):", f"    return {_start(usage)}", ""]
        arguments.append("init_score=start(train)")
    arguments.append("categorical_feature=list(range(len(categories)))")
    return [
        *lines,
        _listed("parameters", "{}", (f"{k!r}: {v!r}" for k, v in usage["parameters"].items())),
        _listed("data", ("lightgbm.Dataset(", ")"), arguments),
        "model = lightgbm.train(parameters, data)",
        "margins = model.predict(features(test), raw_score=True)"
        + (" + start(test)" if usage["start"] else ""),
    ]


def _start(usage: Mapping[str, Any]) -> str:
    """An expression for the scores as logits, or in the units that models are fitted in."""
    target, names = usage["target"], usage["start"]
    chosen = names if target["task"] == "multiclass" else names[0]
    scores = f"part[{chosen!r}].cast(pl.Float64).to_numpy()"
    if target["classes"]:
        link = "special.logit" if target["task"] == "binary" else "np.log"
        return f"{link}({scores}.clip(1e-7, 1 - 1e-7))"
    return _transformed(scores, target)


def _score(usage: Mapping[str, Any]) -> list[str]:
    """Lines that turn ``margins`` into predictions and print their score."""
    target, weight, threshold = usage["target"], usage["weight"], usage.get("threshold")
    predictions = {
        "binary": "special.expit(margins)",
        "multiclass": "special.softmax(margins, axis=1)",
        "regression": _INVERSES.get(target["transform"], "margins"),
    }[target["task"]]
    if _rescaling(target) != (0, 1):
        predictions = "{!r} + {!r} * margins".format(*_rescaling(target))
    score = _SCORES[usage["metric"]].format(
        classes=("p > 0.5" if threshold is None else "flagged")
        if target["task"] == "binary"
        else "p.argmax(axis=1)",
        n_classes=len(target["classes"]),
        share="p" if target["task"] == "binary" else "p[:, c]",
        positives="[1]" if target["task"] == "binary" else "np.unique(y)",
        weighted=", sample_weight=weights(test)" if weight else "",
        nonzero=", weights=weights(test)[y != 0]" if weight else "",
    )
    return [
        *([f"margins += {usage['tilt']!r}  # balances the classes"] if usage["tilt"] else []),
        f"y, p = labels(test).to_numpy(), {predictions}",
        *([] if threshold is None else [f"threshold = {threshold!r}", "flagged = p >= threshold"]),
        f"score = {score}",
        f'print("{usage["metric"]} on the test rows:", score)',
    ]


def _listed(name: str, brackets: Iterable[str], items: Iterable[str]) -> str:
    """Assign the items to ``name``, in lines of about 100 characters. No item is broken."""
    opening, closing = brackets
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > 94:
            lines.append("")
        lines[-1] += f"{item}, "
    if len(lines) == 1 and len(line := f"{name} = {opening}{lines[0][:-2]}{closing}") <= 100:
        return line
    inside = "\n".join(f"    {each.rstrip()}" for each in lines)
    return f"{name} = {opening}\n{inside}\n{closing}"
