"""The sofia-ml command: its flags and files, and the original's faults, which it must not have."""

import gzip
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROWS = "1 1:0.5 3:-1.25\n-1 1:-0.25 2:1\n"

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def sofia(cli):
    """Write the named files, and run a command line."""

    def run(flags, status=0, **files):
        for name, text in files.items():
            Path(name).write_bytes(text.encode())
        return cli("sofia", *flags.split(), status=status)

    return run


@pytest.fixture
def fit(sofia):
    """The weights learned from a text."""

    def run(text, flags="", **files):
        common = "--training_file train --model_out model --dimensionality 4 --random_seed 1"
        sofia(f"{common} --iterations 200 {flags}", train=text, **files)
        return np.loadtxt("model").tolist()

    return run


@pytest.fixture
def refusal(sofia):
    """The one line of a run that fails and writes nothing."""

    def run(flags, train=ROWS, **files):
        result = sofia(f"--training_file train --model_out model {flags}", 1, train=train, **files)
        assert not Path("model").exists()
        (error,) = re.findall("Error: .*", result.stderr)
        return error

    return run


def predictions(sofia, model, test, flags=""):
    sofia(f"--model_in m --test_file test --results_file results {flags}", m=model, test=test)
    return Path("results").read_text()


def test_streams_have_the_originals_lines(sofia):
    result = sofia(
        "--training_file a --test_file a --results_file r --model_out m --random_seed 7 "
        "--training_objective --hash_mask_bits 3 --buffer_mb 1 --iterations 10",
        a=ROWS,
    )
    assert re.sub(r": [-+.e\d]+\n", "|", result.stdout) == (
        "hash_mask_ 7\nTime to read training data|Time to complete training|"
        "Time to compute objective on training data|"
        "Value of objective function on training data after 10 iterations|"
        "Time to read test data|Time to make test prediction results|"
    )
    assert result.stderr == (
        "Using random_seed: 7\nReading training data from: a\nWriting model to: m\n   Done.\n"
        "Reading test data from: a\nWriting test results to: r\n   Done.\n"
    )


def test_help_needs_no_arguments_and_no_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "margrave", "sofia"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--training_file" in done.stderr
    assert "numpy" not in done.stderr


def test_flags_have_two_spellings(fit):
    flags = "--learner_type passive-aggressive --passive_aggressive_c 0.001 --no_bias_term"
    assert fit(ROWS, flags) == fit(ROWS, flags.replace("_", "-")) != fit(ROWS)


def test_seed_zero_prints_the_seed_that_repeats_the_run(sofia, fit):
    result = sofia("--training_file a --model_out m --iterations 200", a=ROWS)
    weights = np.loadtxt("m")
    assert len(weights) == 131072
    seed = re.search(r"random_seed: (\d+)", result.stderr)[1]
    assert fit(ROWS, f"--random_seed {seed}") == weights[:4].tolist()


@pytest.mark.parametrize(("flags", "offset"), [("", 1000), ("--eta_offset 10", 10)])
def test_the_basic_step_size(fit, flags, offset):
    weights = fit("1 1:1", f"--eta_type basic --iterations 1 {flags}")
    assert weights[1] == pytest.approx(offset / (1 + offset), rel=1e-5)


def test_label_zero_is_negative_with_a_notice(sofia, fit):
    assert fit(ROWS) == fit(ROWS.replace("-1 1", "0 1"))
    assert "label 0" in sofia("--training_file train").stderr
    assert "label 0" not in sofia("--training_file train --loop_type rank").stderr


def test_a_rank_loop_without_pairs_says_so(sofia):
    flags = "--training_file a --loop_type rank"
    assert "no weight changed" in sofia(flags, a="1 qid:1 1:1\n0 qid:2 2:1\n").stderr
    assert "no weight changed" not in sofia(flags, a=ROWS).stderr


def test_id_zero_adds_to_the_bias(sofia):
    assert predictions(sofia, "2 10 0", "+1.0 0:0.5 1:1\n") == "13\t1\n"
    assert predictions(sofia, "2 10 0", "2.50 0:0.5\n", "--no_bias_term") == "1\t2.5\n"


@pytest.mark.parametrize("learner", ["passive-aggressive", "pegasos"])
def test_id_zero_and_the_bias_are_one_entry_in_norms(fit, learner):
    flags = f"--learner_type {learner} --iterations 3"
    assert fit("1 0:2 1:4", flags)[:2] == pytest.approx(
        fit("1 1:3 2:4", f"{flags} --no_bias_term")[1:3], rel=1e-4
    )


def test_a_model_can_be_updated_in_place(fit):
    weights = fit("1 1:1", "--model_in model --eta_type constant --iterations 1", model="0 0 0 0 1")
    assert weights == [0.02, 0.02, 0, 0, 0.998]


@pytest.mark.parametrize(
    "text",
    [
        "1 1:1\n0 2:1\n2 qid:b 3:1\n1 qid:b 1:1\n",
        "1 group:a 1:1\r\n0 g:a 2:1\r\n2 qid:b 3:1\r\n1 query:b 1:1",
        "\ufeff# rows\n1 1:1 # qid:b\n\n0\t2:1\n2  qid:b 3:1\n1 qid:b 1:1\n",
    ],
)
def test_groups_may_be_missing_or_have_other_names(fit, text):
    plain = "1 qid:a 1:1\n0 qid:a 2:1\n2 qid:b 3:1\n1 qid:b 1:1\n"
    assert fit(text, "--loop_type rank") == fit(plain, "--loop_type rank")


def test_rank_loops_read_pipes_and_archives(fit, spawn):
    expected = fit(ROWS, "--loop_type rank")
    Path("train.gz").write_bytes(gzip.compress(ROWS.encode()))
    assert fit("", "--loop_type rank --training_file train.gz") == expected
    flags = "--loop_type rank --iterations 200 --random_seed 1 --dimensionality 4"
    process = spawn("sofia", *flags.split(), "--training_file", "-", "--model_out", "piped")
    process.communicate(ROWS.encode())
    assert np.loadtxt("piped").tolist() == expected


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--nonsense", "--nonsense"),
        ("--lambda", "requires an argument"),
        ("--model_in --no_bias_term", "a file name must follow"),
        ("--model_in absent", "absent: No such file"),
        ("--test_file train", "needs --results_file"),
        ("--test_file absent --results_file r", "absent: no such file"),
        ("--test_file train --results_file train", "also an input"),
        ("--test_file train --results_file model", "the same file"),
        ("--rank_step_probability 2", "from 0 to 1"),
        ("--hash_mask_bits 31", "hash_mask_bits"),
        ("--lambda nan", "lambda must be finite"),
    ],
)
def test_bad_flags_exit_with_1(refusal, flags, cause):
    assert cause in refusal(flags)


def test_fault_1_lines_need_no_trailing_space(fit):
    assert fit(ROWS) == fit(ROWS.replace("\n", " \n")) == fit(ROWS.strip())


def test_fault_2_a_qid_takes_nothing_from_a_longer_one(fit):
    merged = "1 qid:12 1:1\n0 qid:1 2:1\n"
    split = "1 qid:1 1:1\n1 qid:234 3:1\n0 qid:1 2:1\n"
    assert not any(fit(merged, "--loop_type rank"))
    assert np.sign(fit(split, "--loop_type rank")).tolist() == [0, 1, -1, 0]


def test_fault_3_hashed_models_load(sofia, fit, refusal):
    weights = fit(ROWS, "--hash_mask_bits 6 --test_file train --results_file direct")
    model = Path("model").rename("hashed").read_text()
    predictions(sofia, model, ROWS, "--hash_mask_bits 6")
    assert len(weights) == 64
    np.testing.assert_allclose(np.loadtxt("results"), np.loadtxt("direct"), atol=1e-4)
    assert "--hash_mask_bits 6" in sofia("--model_in hashed").stderr
    assert "64 weights" in refusal("--model_in hashed --hash_mask_bits 7")


def test_fault_4_the_objective_has_its_lambda(sofia):
    flags = "--model_in m --training_file a --iterations 0 --lambda 0.5 --training_objective"
    result = sofia(flags, m="0 1 2 0", a=ROWS)
    assert f"after 0 iterations: {0.5 / 2 * 5 + (0.5 + 2.75) / 2}\n" in result.stdout


def test_fault_5_the_perceptron_ranks_forwards(fit):
    for seed in range(1, 9):
        flags = f"--learner_type margin-perceptron --loop_type rank --random_seed {seed}"
        assert fit("2 qid:1 1:1\n1 qid:1 2:1\n", f"{flags} --iterations 1") == [0, 10, -10, 0]


def test_fault_6_ids_may_pass_the_dimensionality(sofia, fit):
    assert predictions(sofia, "1 2 3", "1 1:1 3:5 4000000000:7\n") == "3\t1\n"
    assert np.flatnonzero(fit("1 4:1 9:1\n")).tolist() == [0, 4, 9]


def test_fault_7_odd_lines_are_read_or_refused(sofia, refusal):
    text = "1 1:1#note 2:5 word\n1\t1:1\t2:1\n-1\n \t\n-1 qid:3\n"
    assert predictions(sofia, "1 2 4", text) == "3\t1\n7\t1\n1\t-1\n1\t-1\n"
    for line in "1 1:abc", "1 1:1 qid:2", "cat 1:1", "1e39 1:1", "1:1 2:1":
        for loop in "stochastic", "rank":
            assert "Error: train, line 3: " in refusal(f"--loop_type {loop}", f"# a\n1 1:1\n{line}")


def test_fault_8_romma_starts_by_the_label_and_survives_parallel_rows(fit):
    flags = "--learner_type romma --no_bias_term"
    assert fit("-1 1:2 2:1", flags) == [0, -2, -1, 0]
    for start in "0 0.3 0.4 0", "0 -3 -4 0":
        weights = fit("1 1:0.3 2:0.4", f"{flags} --model_in m", m=start)
        assert weights == pytest.approx([0, 1.2, 1.6, 0])


@pytest.mark.parametrize("learner", ["passive-aggressive", "romma"])
@pytest.mark.parametrize(("loop", "signs"), [("stochastic", [1]), ("roc", [1, -1])])
def test_fault_9_hashed_steps_reach_a_margin_of_exactly_1(fit, learner, loop, signs):
    flags = f"--learner_type {learner} --loop_type {loop} --hash_mask_bits 2 --iterations 1"
    text = "".join(ROWS.splitlines(keepends=True)[: len(signs)])
    fit(text, f"{flags} --model_in m --test_file train --results_file r", m="-.3 .1 .2 -.4")
    assert np.loadtxt("r", ndmin=2)[:, 0] @ signs == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("kind", ["learner", "loop", "eta", "prediction"])
def test_fault_10_unknown_types_fail(refusal, kind):
    assert "'other' is not one of" in refusal(f"--{kind}_type other")


def test_fault_11_empty_and_one_class_data_are_explained(refusal):
    assert "train: the file is empty" in refusal("", "")
    for loop in "roc", "balanced-stochastic", "combined-roc":
        assert "every label is above 0" in refusal(f"--loop_type {loop}", "1 1:1\n2 2:1\n")
        assert "no label is above 0" in refusal(f"--loop_type {loop}", "0 1:1\n-1 2:1\n")


def test_fault_12_values_are_read_whole(cli, fit, refusal):
    assert "'abc'" in refusal("--lambda abc")
    assert "not a whole number" in refusal("--iterations 1.5")
    assert fit(ROWS, "--iterations 1e3") == fit(ROWS, "--iterations 1000") != fit(ROWS)
    cli("sofia", "--model_in", "model", "--model_out", "my model")
    assert Path("my model").read_text() == Path("model").read_text()


def test_fault_13_no_infinite_or_half_read_models(fit, refusal):
    assert "lambda must be positive" in refusal("--lambda 0")
    for token in "abc", "inf", "nan", "1e39", "0,5":
        assert f"m, line 1: weight 2 is '{token}'" in refusal("--model_in m", m=f"1 2 {token} 4\n")
    assert "empty" in refusal("--model_in m", m="\n")
    assert "one line of weights" in refusal("--model_in train")
    assert np.isfinite(fit(ROWS, "--lambda 0 --eta_type basic")).all()
    assert np.isfinite(fit(ROWS, "--lambda 0 --learner_type romma")).all()


def test_fault_14_logistic_predictions_saturate(sofia):
    text = "1 1:1000\n-1 1:-1000\n1 1:0\n"
    assert (
        predictions(sofia, "0 1 0", text, "--prediction_type logistic") == "1\t1\n0\t-1\n0.5\t1\n"
    )
