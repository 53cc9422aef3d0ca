"""Turning figures into images: SVG for the report, and PNG for the MLflow run."""

import base64
import io
import warnings
from collections.abc import Iterator

import matplotlib
from matplotlib.figure import Figure

from latentab.explanation.record import Explanation
from latentab.feature_store.manifest import Description
from latentab.models.metrics import METRICS
from latentab.report import bars, plots


def diagnostic_figures(found: Explanation | None) -> dict[str, Figure]:
    figures = {}
    if found and (classes := found.classes):
        figures["calibration"] = plots.plot_calibration(classes)
        if classes.top:
            figures["thresholds"] = plots.plot_thresholds(classes)
            figures["gain"] = plots.plot_gain(classes)
    if found and (numbers := found.numbers):
        figures = {"residuals": plots.plot_residuals(numbers), "errors": plots.plot_errors(numbers)}
    return figures


def run_plots(description: Description, found: Explanation | None) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the PNG file of each plot that a run carries."""
    if not (evaluation := description.evaluation) or found is None:
        return
    metric, figures = METRICS[evaluation.metric].title, diagnostic_figures(found)
    charts = {
        "lift": (bars.gain_bars(evaluation), f"gain in test {metric}: further right is better"),
        "importance": (
            bars.importance_bars(found),
            f"how much worse {metric} is if it is shuffled",
        ),
        "slices": (bars.slice_bars(found, description.settings.slices), f"test {metric}"),
    }
    figures |= {name: plots.plot_bars(*chart) for name, chart in charts.items() if chart[0].bars}
    if found.classes:
        figures["confusion"] = plots.plot_confusion(found.classes)
    for name, figure in figures.items():
        yield name, _saved(figure, format="png", dpi=110, pil_kwargs={"compress_level": 3})


def data_url(figure: Figure) -> str:
    """As an image, an SVG can run nothing; its text is left to the browser, which has the fonts."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        image = _saved(figure, format="svg", dpi=130, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image).decode()


def _saved(figure: Figure, **options: object) -> bytes:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer := io.BytesIO(), **options)  # type: ignore[arg-type]
    return buffer.getvalue()
