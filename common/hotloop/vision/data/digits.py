"""The 1,797 handwritten 8x8 digits (Alpaydin and Kaynak, UCI) that come with scikit-learn."""

import numpy as np

from hotloop.inputs import Fraction
from hotloop.vision.data.dataset import Dataset, Examples, make_dataset


def load_digits(valid: Fraction = 0.1) -> Dataset:
    from sklearn import datasets  # takes a second to import

    digits = datasets.load_digits()
    images = np.round(digits.images * 255 / 16).astype(np.uint8)[..., None]
    examples = Examples(images, digits.target.astype(np.int32))
    return make_dataset([str(name) for name in digits.target_names], {"train": examples}, valid)
