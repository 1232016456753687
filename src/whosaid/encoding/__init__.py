"""What tf.Transform fits on the training split."""
