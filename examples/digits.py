"""Write scikit-learn's handwritten digits to FOLDER as digits.train and digits.test.

The 1,797 images of 8 x 8 pixels are from "Optical Recognition of Handwritten Digits" by
E. Alpaydin (1998), UCI Machine Learning Repository, as shipped with scikit-learn.
"""

import argparse
from pathlib import Path

from sklearn.datasets import dump_svmlight_file, load_digits
from sklearn.model_selection import train_test_split


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    pixels, digits = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(
        pixels / 16, digits, stratify=digits, random_state=0
    )
    dump_svmlight_file(X_train, y_train, str(folder / "digits.train"), zero_based=False)
    dump_svmlight_file(X_test, y_test, str(folder / "digits.test"), zero_based=False)


if __name__ == "__main__":
    main()
