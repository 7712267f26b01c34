"""Score a Spark DataFrame with a Predictor, on this machine alone. It needs Java, and the `spark` extra."""

import os
import sys
from collections.abc import Callable

import numpy as np
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import IntegerType
from sklearn.datasets import load_digits

import pylayers
from pylayers import nn


def with_predictions(frame: DataFrame, model: nn.Module) -> DataFrame:
    """Add the likeliest class of each row's 64 `pixels`."""
    shared = frame.sparkSession.sparkContext.broadcast(pylayers.Predictor(model))

    def prepare() -> Callable[[np.ndarray], np.ndarray]:
        """Spark calls this once in each worker process."""
        pylayers.set_num_threads(1)  # Spark already runs a task on each core
        predictor = shared.value
        return lambda pixels: predictor(pixels).argmax(axis=1).astype(np.int32)

    classify = predict_batch_udf(prepare, return_type=IntegerType(), batch_size=256, input_tensor_shapes=[[64]])
    return frame.withColumn("prediction", classify("pixels"))


def local_session() -> SparkSession:
    """Two workers that run this Python. Nothing listens beyond the loopback address."""
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1", "spark.ui.enabled": False}
    return SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    pixels = (pixels / 16).astype(np.float32)
    pylayers.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.ELU(), nn.Linear(128, 10))
    pylayers.fit(model, nn.CrossEntropyCriterion(zeroBased=True), pixels[::2], digits[::2], epochs=30)

    with local_session() as spark:
        rows = zip(pixels[1::2].tolist(), digits[1::2].tolist(), strict=True)
        frame = spark.createDataFrame(list(rows), "pixels array<float>, digit int")
        right = with_predictions(frame, model).where("prediction = digit").count()
    print(f"held-out accuracy: {right / len(digits[1::2]):.1%}")


if __name__ == "__main__":
    main()
