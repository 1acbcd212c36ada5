import jax
import numpy as np
import pytest

from hotloop.inputs import InputError
from hotloop.plots.confusion import plot_confusion
from hotloop.vision import scores
from hotloop.vision.data import Examples
from hotloop.vision.models import CNN, MLP, require_fit
from support import KEY, assert_close, labelled_images


def test_the_cnn_is_the_size_of_flaxs_example():
    params = jax.eval_shape(CNN(10).init, KEY, np.zeros((1, 28, 28, 1), np.uint8))
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == 824_458


@pytest.mark.parametrize(
    ("model", "message"),
    [(CNN(2, (4, 4, 4, 4)), "at least 16x16"), (MLP(2, (10**5, 10**5)), "the limit is")],
)
def test_a_model_that_does_not_fit_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        require_fit(model, np.zeros((1, 8, 8, 1), np.uint8))


def test_scores_cover_a_ragged_last_batch_and_use_no_dropout(monkeypatch):
    monkeypatch.setattr(scores, "PIXELS_PER_BATCH", 7 * 16)
    images, labels = labelled_images(23, side=4, channels=(3,))
    model = MLP(3, dropout=0.5)
    params = model.init(KEY, images)
    logits = MLP(3).apply(params, images)

    loss, accuracy, predictions = scores.score(model.apply, params, Examples(images, labels))
    assert_close(loss, -jax.nn.log_softmax(logits)[np.arange(23), labels].mean())
    assert_close(accuracy, (logits.argmax(1) == labels).mean())
    assert predictions.tolist() == logits.argmax(1).tolist()


def test_the_confusion_matrix_has_a_row_for_each_true_class(tmp_path):
    figure = plot_confusion([0, 0, 0, 0, 1], [0, 1, 1, 1, 1], ["$\\bad{$", "chat", "unseen"])
    figure.savefig(tmp_path / "plot.png")
    axes = figure.axes[0]
    assert axes.images[0].get_array().tolist() == [[0.25, 0.75, 0], [0, 1, 0], [0, 0, 0]]
    assert [text.get_text() for text in axes.texts] == ["1", "3", "1"]
    assert axes.get_yticklabels()[0].get_text() == "$\\bad{$"
