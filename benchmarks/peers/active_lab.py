"""cleanlab's ActiveLab as a service: pickled (answers, probabilities) in, pickled scores out. Low scores come first."""

import io
import pickle
import sys
import warnings

from cleanlab.multiannotator import get_active_learning_scores

warnings.simplefilter("ignore")
replies, sys.stdout = sys.stdout.buffer, io.StringIO()  # cleanlab prints remarks
while sys.stdin.buffer.peek():
    answers, probabilities = pickle.load(sys.stdin.buffer)
    pickle.dump(get_active_learning_scores(answers, probabilities)[0], replies)
    replies.flush()
