import keras
import numpy as np
import pytest
import tensorflow as tf
from fitting import NO_DROPOUT, close, fit_replicate, make_fitter, training_examples

from whosaid.core.errors import RunError
from whosaid.training.dataset import Examples, Terms
from whosaid.training.feed import Feed
from whosaid.training.layers import Noise, dropout
from whosaid.training.loop import Validation
from whosaid.training.network import read
from whosaid.training.optimizer import PolyakAverage, build_optimizer


def scripted(data, errors):
    errors = iter(errors)
    return Validation(data.val.views[0], lambda _: {"error": next(errors), "nll": 0})


def test_each_epoch_feeds_every_image_once_with_its_own_terms():
    counts = np.array([2, 0, 1, 3, 1, 0, 2])
    examples = Examples(7, {"name": np.arange(7)}, Terms(counts, {"owner": np.repeat(np.arange(7), counts)}))
    batches = list(Feed(examples, 3, tf.distribute.get_strategy()).shuffled(seed=5, epochs=range(2)))
    seen = [name for batch in batches for name in batch["name"].numpy()[batch["share"] > 0]]
    assert sorted(seen[:7]) == sorted(seen[7:]) == list(range(7))
    assert seen[:7] != seen[7:]
    for batch in batches:
        names = batch["name"].numpy()
        assert float(tf.reduce_sum(batch["share"])) == pytest.approx(1)
        assert list(batch["term_owner"]) == list(names[batch["term_image"]]) == list(np.repeat(names, counts[names]))


def test_dropout_keeps_the_mean_and_differs_between_draws():
    noise = Noise({"seed": tf.constant([1, 2], tf.int64), "slot": 0}, 200, 200)
    first, second = (dropout(tf.ones([200, 100]), 0.25, noise).numpy() for _ in range(2))
    assert (first.mean(), (first == 0).mean()) == pytest.approx((1, 0.25), abs=0.02)
    assert (first != second).mean() == pytest.approx(0.375, abs=0.02)


def test_early_stopping_returns_to_the_best_epoch(prepared, data):
    fitter = make_fitter("bn", prepared.config("training.epochs=20", "training.patience=3"), data)
    examples = training_examples(fitter, data)
    stopped = fitter.trainer.fit(examples, scripted(data, [5, 2, 3, 2, 4, 0]), seed=0)
    assert (stopped.best_epoch, stopped.last_epoch) == (2, 5)
    two_epochs = make_fitter("bn", prepared.config("training.epochs=2"), data).trainer
    expected = two_epochs.fit(examples, scripted(data, [5, 2]), seed=0).weights
    np.testing.assert_equal(read(fitter.network.variables), expected)


def test_a_replicate_does_not_depend_on_those_before_it(prepared, data):
    fitter = make_fitter("dn", prepared.config(), data)
    fits = [fit_replicate(fitter, data, replicate) for replicate in (1, 0, 1)]
    np.testing.assert_equal(fits[0].weights, fits[2].weights)
    assert not np.allclose(fits[0].weights[0], fits[1].weights[0])


def test_the_heads_have_their_own_learning_rate(prepared, data):
    one_step = ("training.epochs=1", "training.batch_size=120", "training.head_learning_rate_ratio=0.1")
    fitter = make_fitter("bn", prepared.config(*NO_DROPOUT, *one_step), data)
    fitter.network.reset(seed=0)
    before = read(fitter.network.variables)
    after = fitter.trainer.fit(training_examples(fitter, data), scripted(data, [1]), seed=0).weights
    # Adam's first step moves a weight by the learning rate, whatever its gradient.
    moved = [np.abs(new - old).max() for new, old in zip(after, before, strict=True)]
    assert moved == pytest.approx([0.02, 0.02, 0.002, 0.002], rel=0.01)


def test_polyak_average(prepared, data):
    variable = make_fitter("bn", prepared.config(), data).network.trainable[1]
    average, expected = PolyakAverage([variable], 0.2), 0.0
    for step, (value, decay) in enumerate([(4.0, 0), (8.0, 0.1), (2.0, 2 / 11), (6.0, 0.2)], 1):
        variable.assign(np.full(variable.shape, value))
        average.update(tf.constant(step))
        expected = decay * expected + (1 - decay) * value
    with average.in_place():
        np.testing.assert_allclose(variable.numpy(), expected, rtol=1e-6)
    np.testing.assert_equal(variable.numpy(), 6)


def test_a_diverging_loss_stops_with_a_message(prepared, data):
    fitter = make_fitter("bn", prepared.config("training.learning_rate=1e30"), data)
    with pytest.raises(RunError, match=r"bn, replicate 0: the loss became NaN .* Lower its learning_rate"):
        fit_replicate(fitter, data)


def test_the_fused_step_is_keras_adam(prepared, data):
    ours, theirs = (make_fitter("bn", prepared.config(), data).network for _ in range(2))
    for network, optimizer in ((ours, build_optimizer(ours, 1.0, "float32")), (theirs, keras.optimizers.Adam())):
        network.reset(seed=0)
        optimizer.learning_rate, random = 0.1, np.random.default_rng(0)
        for _ in range(3):
            optimizer.apply(
                [tf.constant(random.normal(size=v.shape), tf.float32) for v in network.trainable], network.trainable
            )
    close(*(np.concatenate([values.ravel() for values in read(network.variables)]) for network in (ours, theirs)))
