"""One-against-all logistic regression in Spark MLlib: `spark.py FILE PLAN OUTPUT`.

PLAN is JSON: `features`, `C`, and for each class its label and the objective that it must reach.
An untimed fit finds the fewest iterations that do so, and warms the JVM. The timed fit then reads
the file again, and takes just those. OUTPUT gets the weights and the seconds.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from pyspark.ml.classification import LogisticRegression
from pyspark.sql import SparkSession

MOST_ITERATIONS = 300


def fit_all(spark: SparkSession, file: str, plan: dict, settings: list[dict]) -> list:
    reader = spark.read.format("libsvm").option("numFeatures", plan["features"])
    rows = reader.load(file).coalesce(2).cache()
    penalty = 1 / (plan["C"] * rows.count())

    def fit(label: float, setting: dict) -> object:
        binary = rows.withColumn("label", (rows.label == label).cast("double"))
        alike = {"regParam": penalty, "fitIntercept": False, "standardization": False}
        return LogisticRegression(**alike, **setting).fit(binary)

    with ThreadPoolExecutor(2) as pool:  # as OneVsRest does, with parallelism=2
        models = list(pool.map(fit, plan["labels"], settings))
    rows.unpersist(blocking=True)
    return models


def main(file: str, plan_path: str, output: str) -> None:
    plan = json.loads(Path(plan_path).read_text())
    builder = SparkSession.builder.master("local[2]").config("spark.driver.memory", "6g")
    for name, value in {"bindAddress": "127.0.0.1", "host": "127.0.0.1"}.items():
        builder.config(f"spark.driver.{name}", value)
    spark = builder.config("spark.ui.enabled", "false").getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")

    tight = [{"maxIter": MOST_ITERATIONS, "tol": 1e-5}] * len(plan["labels"])
    settings = []
    for model, goal in zip(fit_all(spark, file, plan, tight), plan["goals"], strict=True):
        reached = np.array(model.summary.objectiveHistory) * plan["C"] * plan["rows"] <= goal
        settings.append({"maxIter": int(reached.argmax()) or MOST_ITERATIONS, "tol": 0.0})
    start = time.perf_counter()
    weights = [model.coefficients.toArray() for model in fit_all(spark, file, plan, settings)]
    seconds, iterations = time.perf_counter() - start, [each["maxIter"] for each in settings]
    np.savez(output, weights=np.transpose(weights), seconds=seconds, iterations=iterations)
    spark.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
