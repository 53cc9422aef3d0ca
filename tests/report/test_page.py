from pathlib import Path

import polars as pl

from support import table

ATTACK = "<script>document.title='ran'</script>"


def test_the_report_stands_alone_and_names_stay_text(cli, write, page, tmp_path, capsys):
    def rows(n, seed):
        shelf = pl.format("</td>{}<img src=x>", pl.col("id") % 7)
        return table(n, seed).with_columns(shelf.alias(ATTACK)).rename({"y": "<b>$y_"})

    trained = cli("run", write(rows(400, 0)), "--target", "<b>$y_", "--id", "id")
    cli("update", "shop", write(rows(200, 1).with_columns(pl.col("x") + 3)))
    alone = tmp_path / "alone.html"
    alone.write_bytes(Path(cli("report", "shop")["path"]).read_bytes())
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(alone.as_uri())

    assert fetched == [alone.as_uri()]
    assert page.title() == "shop v2 · latentab"
    assert page.locator("script, b").count() == 0
    assert page.inner_text("#verdict") == trained["sentence"]
    assert ATTACK in page.text_content("#neighbours")
    assert "warn" in page.inner_text("#drift")
    widths = page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
    assert len(widths) >= 5
    assert all(widths)
    page.set_viewport_size({"width": 390, "height": 800})
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for snippet in page.locator(".snippet").all_inner_texts():
        exec(snippet, names := {})
        assert len(names["rows"]) == 600
        assert capsys.readouterr().out
