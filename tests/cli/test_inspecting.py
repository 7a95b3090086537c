from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bosquet as bq
from bosquet.cli import main
from bosquet.datasets import make_deliveries

X, Y = make_deliveries(600, random_state=0)
Y = Y.round(3)
LATE = pd.Series(np.where(Y > 30, "007", "on time"), name="late")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command beside a model and its table; give its status, words and errors."""
    monkeypatch.chdir(tmp_path)
    X.assign(minutes=Y, late=LATE).to_csv("orders.csv", index=False)
    bq.PartitionTree(random_state=0).fit(X, Y).save("m")

    def run(command):
        status = main(command.split())
        output, errors = capsys.readouterr()
        return status, " ".join(output.split()), errors

    return run


def shows(output, result):
    rows = [row for _, _, rows in result.tables() for row in rows]
    return all(" ".join(" ".join(row).split()) in output for row in rows)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (bq.PartitionTree(), Y),
        (bq.ForestRegressor(5), Y),
        (bq.BoostingClassifier(), LATE),
        (bq.TreeClassifier(), (Y > 30).rename("late")),
        (bq.TreeClassifier(), (Y // 20).astype(int)),
        (bq.PartitionForest(5), pd.concat([Y, LATE], axis=1)),
    ],
)
def test_the_commands_print_what_the_calls_give(run, model, y):
    model.set_params(random_state=0).fit(X[:400], y[:400]).save("m")
    new, y, weights = X[400:], y[400:], np.arange(200) % 3 + 1
    pd.concat([y, new], axis=1).assign(w=weights).to_csv("new.csv", index=False)
    status, output, errors = run("evaluate m new.csv --weight w")
    assert (status, errors) == (0, "") and shows(output, bq.evaluate(model, new, y, weights))
    status, output, errors = run("explain m new.csv --repeats 3 --seed 2")
    found = bq.permutation_importance(model, new, y, "auto", n_repeats=3, random_state=2)
    assert (status, errors) == (0, "") and shows(output, found)
    assert "rain_mm + rain_mm_backup" in output


def test_explain_options_and_its_page(run):
    options = "--group Hour,vehicle --conditional --rows 100 --report page.html"
    status, output, _ = run(f"explain m orders.csv {options}")
    page = Path("page.html").read_text("utf-8")
    for words in ("hour + vehicle", "among similar rows", "100 of the 600 rows"):
        assert status == 0 and words in output and words in page


def test_missing_and_new_labels_and_another_name(run):
    bq.TreeClassifier().fit(X, LATE).save("m")
    X.assign(truth=["lost", "NA", "", *LATE[3:].str.upper()]).to_csv("new.csv", index=False)
    status, output, errors = run("evaluate m new.csv --target truth --report page.html")
    assert status == 0 and "Left out 2 rows" in errors
    assert "598 rows" in output and f"{597 / 598:.1%}" in output
    assert "598 rows" in Path("page.html").read_text("utf-8")


def test_a_model_fitted_on_an_array(run):
    table = X[["hour", "distance_km"]]
    model = bq.TreeRegressor(max_depth=3).fit(table.to_numpy(), Y.to_numpy())
    model.save("m")
    pd.concat([Y, table], axis=1).to_csv("new.csv", index=False)
    assert shows(run("evaluate m new.csv --target minutes")[1], bq.evaluate(model, table, Y))


def test_fit_reports_on_the_rows_that_it_held_out(run):
    status, output, _ = run("fit orders.csv --target late --out m --model tree --report page.html")
    page = Path("page.html").read_text("utf-8")
    assert status == 0 and "checked on 120 rows" in page
    assert f">{output.split('Accuracy (higher is better) ')[1].split()[0]}<" in page


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate m bare.csv --report page.html", "--target"),
        ("evaluate m orders.csv --target late", "not a number"),
        ("evaluate m orders.csv --target minutes --target hour", "1 column"),
        ("evaluate m orders.csv --report orders.csv", "would overwrite"),
        ("explain m orders.csv --report ./m", "would overwrite"),
        ("explain m orders.csv --report absent/page.html", "does not exist"),
        ("explain m orders.csv --group hour,wind --report page.html", "'wind'"),
        ("explain m orders.csv --repeats 0", "--repeats"),
        ("fit orders.csv --target minutes --out new --report new", "would overwrite"),
        ("fit bare.csv --target hour --out new --report page.html", "10 rows"),
        ("demo --out a.png --report a.png", "would overwrite"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(run, tmp_path, command, message):
    X[:5].to_csv("bare.csv", index=False)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, output, errors = run(command)
    assert status != 0 and output == ""
    assert errors.startswith("Error: ") and errors.count("\n") == 1 and message in errors
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
