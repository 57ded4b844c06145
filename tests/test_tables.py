"""Tables give the models and predictions of the same rows as matrices."""

import csv
import gzip
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import margrave
from margrave.data.tables import parquet_file

pa = pytest.importorskip("pyarrow")
pandas = pytest.importorskip("pandas")

RANDOM = np.random.default_rng(0)
WORDS = np.array(["bus, long", "легковой", 'the "van"'])
COLOURS = np.array(["007", "7", "NA", "red"])
CLASS, COLOUR = RANDOM.integers(3, size=90), RANDOM.integers(4, size=90)
X = (RANDOM.normal(size=(3, 3))[CLASS] + RANDOM.normal(size=(90, 3))).round(2)
Y, ONE_HOT = WORDS[CLASS], np.eye(4)[COLOUR]
FRAME = pandas.DataFrame(X, columns=["speed", "Größe", "axles"]).assign(vehicle=Y)
COLOURED = FRAME.assign(colour=COLOURS[COLOUR])
IDS = ["007", "=1+1", "-5", " a,\nb ", "@x", "NA"] * 15
TEXT = FRAME.to_csv(index=False)


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="t.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pandas.DataFrame):
        content = content.to_parquet() if "parquet" in name else content.to_csv(index=False)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def train(data, **options):
    return margrave.train(data, **{"label": "vehicle", "tol": 1e-8} | options)


def assert_same(model, matrix=X, y=Y, **options):
    expected = margrave.train(matrix, y, tol=1e-8, **options)
    assert_array_equal(model.classes.values, expected.classes.values)
    assert_allclose(model.coefficients(), expected.coefficients(), atol=2e-3)


def rows_of(name):
    with Path(name).open(newline="", encoding="utf-8") as lines:
        return list(csv.reader(lines))


SEMICOLONS = FRAME.to_csv(index=False, sep=";", decimal=",")
SAVED_AS = {
    "plain": (TEXT, {}),
    "mark and CRLF": ("\ufeff" + TEXT.replace("\n", "\r\n"), {}),
    "CR": (TEXT.replace("\n", "\r").rstrip(), {}),
    "quotes": (FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL), {}),
    "blank rows": ("\n" + TEXT.replace("\n", "\n\n,,,\n \n"), {}),
    "padded names": (TEXT.replace("speed,", " speed ,").replace("vehicle", "VEHICLE "), {}),
    "index": (FRAME.to_csv(), {}),
    "empty columns": (TEXT.replace("\n", ",,\n"), {}),
    "header again": (FRAME[:40].to_csv(index=False) + FRAME[40:].to_csv(index=False), {}),
    "semicolons": (SEMICOLONS, {"delimiter": ";", "decimal": ","}),
    "title": ('"Readings,\nMay"\n\n' + TEXT, {"skip_rows": 1}),
    "utf-16": (TEXT.encode("utf-16"), {"encoding": "utf-16"}),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_spreadsheet_files_give_the_clean_result(way):
    content, options = SAVED_AS[way]
    model = train(saved(content), **options)
    assert model.columns == ("speed", "Größe", "axles")
    assert_same(model)
    for size in 50, 1 << 20:
        assert_allclose(
            model.scores("t.csv", chunk_bytes=size, **options), model.scores(X), 0, 1e-5
        )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (SEMICOLONS, {}, "pass --delimiter ';'"),
        (SEMICOLONS, {"delimiter": ";"}, "row 2, column 'speed'.*--decimal ','"),
        ("Readings\n" + SEMICOLONS, {}, "--delimiter ';' --skip-rows 1"),
        (TEXT.encode("utf-16"), {}, "--encoding utf-16"),
        ("a,vehicle\n1,x\n2,é\n".encode("cp1252"), {}, "row 3: .*--encoding"),
        (TEXT, {"label": None}, "needs --label.*'speed', 'Größe', 'axles', 'vehicle'"),
        (TEXT, {"ignore": "sped"}, "no column 'sped' for --ignore"),
        ("a;vehicle\n1,5;x\n1.234;y\n", {"delimiter": ";", "decimal": ","}, "row 3.*thousands"),
        ("a;vehicle\n15;x\n1.234;y\n", {"delimiter": ";"}, "row 3.*thousands"),
        ('a,vehicle\n1,x\n"1,234",y\n', {"missing": "zero"}, "row 3.*thousands"),
        ("a,vehicle\n1,x\n12%,y\n", {"missing": "zero"}, "row 3, column 'a': '12%'"),
        ("a,vehicle\n1,x\n1,234,y\n", {}, "row 3: the row has 3 cells"),
        ('a,vehicle\n1,"x\nx"\n\n,y\n', {}, "t.csv, row 5, column 'a'.*--missing"),
        ("a,vehicle\n1,x\nNaN,y\n", {}, "row 3, column 'a'.*NaN"),
        ("a,vehicle\n1,x\nfast,y\n", {}, "row 3, column 'a': 'fast'.*--categorical"),
        ("a,vehicle\nslow,x\nfast,y\n", {"missing": "zero"}, "row 2, column 'a': 'slow'"),
        ("a,b,vehicle\nm,kg,type\n1,2,x\n3,4,y\n", {"missing": "zero"}, "row 2, .*like a unit"),
        ("a,vehicle\n1,x\n-inf,y\n", {"missing": "mean"}, "row 3, column 'a'.*infinite"),
        ("a,vehicle\n1,x\n1e39,y\n", {}, "row 3, column 'a'.*float32"),
        ("a,vehicle\n1,x\n2,\n", {}, "row 3, column 'vehicle': the label is empty"),
        ("a,w,vehicle\n1,1,x\n2,-1,y\n", {"weight": "w"}, "row 3, column 'w'"),
        ('a,vehicle\n1,x\n2,"y\n3,x\n', {}, "row 3: a quote is not closed"),
        ("a,a,vehicle\n1,1,x\n", {}, "several columns named 'a'"),
        ("a,,vehicle\n1,1,x\n", {}, "row 2, column 2: the column has no name"),
        ("a,vehicle\n1,x\n2,y\n3,Total\n", {}, "holds totals"),
        ("a,vehicle\n1,0\n2,NA\n3,1\n", {}, "row 3, column 'vehicle': the label is 'NA'"),
        ("a,vehicle\n1,TRUE\n2,FALSE\n3,#N/A\n", {}, "row 4, .* the label is '#N/A'"),
        ("a,vehicle\n1,0\n2,-Inf\n3,1\n", {}, "row 3, .* the label is '-Inf'"),
        ("a,vehicle\n1,\"['x', 'y']\"\n", {"task": "multilabel"}, "row 2, .*without brackets"),
        ("a,vehicle\n", {}, "holds no rows"),
        ("", {}, "the file is empty"),
    ],
    ids=lambda value: "" if isinstance(value, bytes | dict) else value[:20],
)
def test_faults_name_their_place_and_remedy(content, options, message):
    with pytest.raises(margrave.MargraveError, match=message):
        train(saved(content), **options)


def test_quotes_after_padding_are_quotes():
    model = train(saved('"a", "vehicle"\n1, "bus"\n "-1", "van"\n2,bus\n'))
    assert model.columns == ("a",) and model.classes.names == ("bus", "van")


def test_a_fraction_may_follow_a_million_integers():
    model = train(saved(TEXT))
    saved("speed,Größe,axles\n" + "1,0,2\n" * 1_000_000 + "0.5,0,2\n")
    assert_allclose(model.scores("t.csv")[-1], model.scores_one([0.5, 0, 2]), atol=1e-6)


def test_parts_match_by_name():
    saved(gzip.compress(FRAME[:50].to_csv(index=False).encode()), "parts/a.csv.gz")
    saved(FRAME.iloc[50:, ::-1], "parts/b.csv")
    saved("", "parts/_SUCCESS"), saved("", "parts/0.csv"), saved(FRAME, "parts/_temporary/c.csv")
    assert_same(train("parts"))
    margrave.split("parts", "store", label="vehicle")
    saved(COLOURED, "parts/c.csv")
    with pytest.raises(margrave.DataError, match=r"c.csv has the column 'colour'"):
        train("parts/*.csv")
    with pytest.raises(margrave.DataError, match="stale"):
        margrave.train("store")


def test_parquet_types(monkeypatch):
    from pyarrow import parquet

    columns = {
        "speed": pa.array(X[:, 0]).cast(pa.decimal128(6, 2)),
        "Größe": pa.array(X[:, 1].astype(str)).dictionary_encode(),
        "axles": pa.array(X[:, 2] > 0),
        "count": pa.array(COLOUR, mask=COLOUR == 0),
        "vehicle": pa.DictionaryArray.from_arrays(CLASS, [*WORDS, "never"]),
        "when": pa.array(CLASS, pa.timestamp("ns")),
    }
    parquet.write_table(pa.table(columns), "t.parquet", row_group_size=40)
    with pytest.raises(margrave.DataError, match=r"'when' holds timestamp.*--ignore"):
        train("t.parquet")
    with pytest.raises(margrave.DataError, match=f"row {COLOUR.argmin() + 1}, column 'count'"):
        train("t.parquet", ignore="when")
    monkeypatch.setattr(parquet_file, "_PAGES_HELD", 10**9)  # so columns go by way of the disk
    model = train("t.parquet", ignore="when", missing="zero")
    assert_same(model, np.column_stack([X[:, :2], X[:, 2] > 0, COLOUR]))
    with pytest.raises(margrave.DataError, match="is not Parquet, or is damaged"):
        train(saved(Path("t.parquet").read_bytes()[:-9], "cut.parquet"))


def test_folders_name_columns_and_an_index_is_no_feature():
    frame = COLOURED.set_index(pandas.Index(RANDOM.permutation(90), name="id"))
    frame.to_parquet("hive", partition_cols=["vehicle", "colour"])
    saved("", "hive/_SUCCESS")
    assert_same(train("hive/*"))
    assert_same(train("hive", categorical="colour"), np.hstack([X, ONE_HOT]))


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", None])
def test_categories_and_means_serve_every_kind_of_row(name):
    holed = COLOURED.assign(speed=np.where(COLOUR == 1, np.nan, X[:, 0]))
    matrix = np.hstack([holed.iloc[:, :3].fillna(holed.speed.mean()), ONE_HOT])
    train(saved(holed, name) if name else holed, categorical="colour", missing="mean").save("m")
    assert_same(model := margrave.load("m"), matrix)
    assert model.columns[3:] == ("colour=007", "colour=7", "colour=NA", "colour=red")
    new = holed.iloc[:, ::-1].rename(columns={"speed": "SPEED"}).assign(extra="x")
    new.loc[0, "colour"], matrix[0, 3:] = "unseen", 0
    expected = model.scores(matrix)
    for data in new, saved(new, "new.csv"), saved(new, "new.parquet"):
        assert_allclose(model.scores(data), expected, atol=1e-5)
        assert model.evaluate(data).accuracy == model.evaluate(matrix, Y).accuracy
    singly = [model.scores_one(row) for row in new.to_dict("records")]
    assert_allclose(singly, expected, atol=1e-5)
    assert_allclose(model.scores_one(new[1:2]), expected[1], atol=1e-5)
    assert model.predict_one(dict.fromkeys(new, None)) in WORDS
    with pytest.raises(margrave.DataError, match="lacks the model's column 'axles'"):
        model.predict(saved(new.drop(columns="axles")))


def test_only_models_that_older_readers_would_misread_are_version_2():
    for version, options in (1, {"ignore": "colour"}), (2, {"categorical": "colour"}):
        train(saved(COLOURED), **options).save("m")
        assert json.loads(zipfile.ZipFile("m").read("header.json"))["version"] == version


def test_a_store_keeps_its_columns_and_is_matched_by_name():
    margrave.split(saved(COLOURED), "store", label="vehicle", categorical="colour")
    model = margrave.train("store", tol=1e-8)
    assert_same(model, matrix := np.hstack([X, ONE_HOT]))
    assert model.schema == train("t.csv", categorical="colour").schema
    other = saved(COLOURED[COLOUR > 0].iloc[:, ::-1], "other.csv")
    margrave.split(other, "other", label="vehicle", categorical="colour")
    assert_allclose(model.scores("other"), model.scores(matrix[COLOUR > 0]), atol=1e-5)
    with pytest.raises(margrave.DataError, match="one store"):
        margrave.train(["store", "other"])


@pytest.mark.parametrize("as_file", [True, False])
def test_weights_targets_and_queries(as_file):
    grades, weights, qids = CLASS.astype(float), COLOUR + 0.5, np.arange(90) // 9
    frame = FRAME.assign(vehicle=grades, w=weights, q=qids)
    data = saved(frame) if as_file else frame
    regressor = train(data, task="regress", weight="w", ignore="q")
    assert_same(regressor, y=grades, task="regress", weights=weights)
    assert_same(ranker := train(data, qid="q", ignore="w"), y=grades, qid=qids)
    assert ranker.evaluate(data).map == pytest.approx(ranker.evaluate(X, grades, qid=qids).map)


def test_lists_of_labels():
    lists = [["a b", "c"][:count] for count in CLASS]
    saved(FRAME.assign(vehicle=list(map(", ".join, lists))))
    for name in "t.csv", saved(FRAME.assign(vehicle=lists), "t.parquet"):
        assert_same(train(name, task="multilabel"), y=lists, task="multilabel")


def test_lists_of_labels_are_neither_numbers_nor_single_labels():
    lists = [[1, 2][:count] for count in CLASS]
    joined = FRAME.assign(vehicle=[",".join(map(str, each)) or None for each in lists])
    saved(joined.to_csv(index=False, sep=";", decimal=","))
    model = train("t.csv", task="multilabel", delimiter=";", decimal=",")
    assert_same(model, y=lists, task="multilabel")
    assert_allclose(train(joined, task="multilabel").coefficients(), model.coefficients(), 0, 2e-3)
    assert model.evaluate(joined).micro_f1 == model.evaluate(X, lists).micro_f1
    saved(FRAME.assign(vehicle=[[word] for word in Y]), "t.parquet")
    for task, message in (None, "--task multilabel"), ("multilabel", "may not hold a comma"):
        with pytest.raises(margrave.DataError, match=message):
            train("t.parquet", task=task)


def test_true_and_false_are_booleans_however_they_are_saved():
    frame = FRAME.assign(vehicle=CLASS == 1)
    text = frame.to_csv(index=False)
    files = saved(text.upper(), "excel.csv"), saved(text.lower()), saved(frame, "t.parquet")
    sources = frame, saved(text.replace("True", "true", 5), "mixed.csv"), *files
    for source in sources:
        assert_same(model := train(source), y=CLASS == 1)
        assert type(model.predict_one(X[0])) is bool
        assert_same(train(files[0], start=model), y=CLASS == 1)
        accuracy = np.mean(model.predict(X) == frame.vehicle)
        assert {model.evaluate(other).accuracy for other in sources} == {accuracy}
    margrave.train(files[0], label="vehicle", solver="online").save("m")
    assert margrave.train(files[1], resume="m").classes.values.tolist() == [False, True]


def test_words_are_labels_even_if_they_could_be_gaps():
    words = np.array(["Nan", "NA", "café"])[CLASS]
    text = FRAME.assign(vehicle=words).to_csv(index=False)
    assert_same(train(saved("e\u0301".join(text.rsplit("é", 3)))), y=words)


@pytest.mark.parametrize(
    ("spelled", "typed"),
    [
        (["007", "008", "009"], np.array([7, 8, 9])),
        (["0.10", "0.20", "1e-7"], np.array([0.1, 0.2, 1e-7], np.float32)),
        (["2020-01-01", "2020-01-02", "2020-01-03"], pandas.date_range("2020-01-01", periods=3)),
    ],
)
def test_a_category_is_found_after_a_library_has_given_it_a_type(spelled, typed):
    frame = FRAME.assign(kind=typed[CLASS])
    sources = saved(FRAME.assign(kind=np.take(spelled, CLASS))), saved(frame, "t.parquet"), frame
    for source in sources:
        model = train(source, categorical="kind")
        expected = model.scores(np.hstack([X, np.eye(3)[CLASS]]))
        for other in sources:
            assert_allclose(model.scores(other), expected, atol=1e-5)
        assert_allclose(model.scores_one(frame.to_dict("records")[0]), expected[0], atol=1e-5)


def test_a_number_that_equals_two_categories_is_neither():
    schema = train(saved(COLOURED), categorical="colour").schema
    assert [schema.category_id("colour", each) for each in ("007", "7", "07", "8")] == [
        3,
        4,
        -1,
        -1,
    ]


def test_an_index_is_no_feature_of_a_frame_either():
    assert_same(train(pandas.read_csv(saved(FRAME.to_csv()))))


def test_a_frame_without_labels_lists_its_columns():
    with pytest.raises(margrave.DataError, match=r"needs labels.*'axles', 'vehicle'"):
        margrave.train(FRAME)


def test_the_first_fault_is_told_whatever_the_threads():
    parts = [saved("a,vehicle\n1,x\nfast,y\n"), saved("b,vehicle\n1,x\n", "u.csv")]
    for threads in 1, 2:
        with pytest.raises(margrave.DataError, match="'fast'"):
            train(parts, threads=threads)


def test_the_output_is_what_its_name_says(cli):
    (model := train(saved(FRAME))).save("m")
    margrave.split("t.csv", "store", label="vehicle")
    cli("predict", "m", "store", "-o", "out.csv")
    assert rows_of("out.csv") == [["prediction"], *model.predict(X)[:, None].tolist()]
    assert ".parquet" in cli("predict", "m", "t.csv", "-o", "out.xlsx", status=2).stderr
    flags = "--delimiter", ";", "--decimal", ",", "--keep", "speed"
    cli("predict", "m", saved(SEMICOLONS), *flags, "-o", "out.csv")
    assert_array_equal(pandas.read_csv("out.csv", decimal=",").speed, X[:, 0])


def test_online_training_goes_on_by_name():
    options = {"solver": "online", "in_order": True}
    first = margrave.train(saved(COLOURED[:50]), label="vehicle", categorical="colour", **options)
    model = margrave.train(saved(COLOURED.iloc[50:, ::-1]), resume=first, in_order=True)
    whole = margrave.train(np.hstack([X, ONE_HOT]), Y, **options)
    assert model.columns == first.columns
    assert_allclose(model.coefficients(), whole.coefficients(), atol=1e-4)


def test_commands(cli):
    saved(SEMICOLONS)
    flags = "--label", "vehicle", "--delimiter", ";", "--decimal", ","
    weighted = "--class-weight", "bus, long=2,легковой=1"
    trained = cli("train", "t.csv", *flags, *weighted, "-o", "m", "--test", "t.csv", "--json")
    tested = cli("evaluate", "m", saved(TEXT), "--json", "--memory", "256M")
    assert json.loads(trained.stdout)["test"] == json.loads(tested.stdout)
    assert "would work" in cli("evaluate", "m", "t.csv", "--memory", "150M", status=2).stderr
    assert "Größe:" in cli("inspect", "m").stdout
    cli("tune", "t.csv", "--label", "vehicle", "-o", "m", "--grid", 1, "--tol", 1e-8)
    assert_same(margrave.load("m"))


def test_predictions_keep_text_as_text(cli):
    (model := train(saved(FRAME))).save("m")
    saved(FRAME.assign(id=IDS))
    cli("predict", "m", "t.csv", "--keep", "id", "-o", "out.csv")
    header, *rows = rows_of("out.csv")
    assert header == ["id", "prediction"]
    assert [row[0] for row in rows[:6]] == ["007", "'=1+1", "-5", " a,\nb ", "'@x", "NA"]
    assert [row[1] for row in rows] == list(model.predict(X))
    cli("predict", "m", "t.csv", "--keep", "id", "--scores", "-o", "out.parquet")
    table = pandas.read_parquet("out.parquet")
    assert list(table.pop("id")) == IDS
    assert_allclose(table[list(model.classes.names)], model.scores(X), atol=1e-5)
    cli("predict", "m", "t.csv", "--top", 2, "-o", "out.csv.gz")
    saved(gzip.decompress(Path("out.csv.gz").read_bytes()), "out.csv")
    assert rows_of("out.csv") == [["label_1", "label_2"], *model.top(X, 2).tolist()]


def test_a_pipe_is_read_once_and_pandas_stays_out():
    code = (
        "import margrave, sys; "
        "margrave.train('-', label='vehicle', categorical='colour', tol=1e-8).save('m'); "
        "assert 'pandas' not in sys.modules"
    )
    text = COLOURED.to_csv(index=False).encode()
    subprocess.run([sys.executable, "-c", code], input=text, check=True)
    assert_same(margrave.load("m"), np.hstack([X, ONE_HOT]))


def test_an_estimator_takes_tables_and_frames():
    pytest.importorskip("sklearn")
    options = {"label": "vehicle", "categorical": "colour"}
    fitted = margrave.LinearClassifier(tol=1e-8, options=options).fit(saved(COLOURED))
    assert_same(fitted.model_, np.hstack([X, ONE_HOT]))
    assert_array_equal(fitted.predict(COLOURED), fitted.predict("t.csv"))


def test_polars_frames_have_categories_too():
    frame = pytest.importorskip("polars").DataFrame(COLOURED.to_dict("list"))
    assert_same(model := train(frame, categorical="colour"), np.hstack([X, ONE_HOT]))
    assert model.predict_one(frame[:1]) == model.predict(frame)[0]


def test_without_pyarrow_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(margrave.DataError, match=r"margrave\[tables\]"):
        train(saved(TEXT))
