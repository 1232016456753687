"""scikit-activeml's classifiers over the network that whosaid uses on embeddings."""

import numpy as np
import torch
from skactiveml.classifier.multiannotator import AnnotMixClassifier, CrowdLayerClassifier


class Network(torch.nn.Module):
    def __init__(self, inputs: int, classes: int, input_dropout: float) -> None:
        super().__init__()
        layers = torch.nn.Dropout(input_dropout), torch.nn.Linear(inputs, 128), torch.nn.ReLU(), torch.nn.Dropout(0.5)
        self.shared, self.head = torch.nn.Sequential(*layers), torch.nn.Linear(128, classes)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        shared = self.shared(x)
        return self.head(shared), shared


def answer_matrix(data: dict[str, np.ndarray]) -> np.ndarray:
    """[images, graders], NaN where there is no grade. It has no room for repeats, so the last one stands."""
    graders = np.unique(data["grader"], return_inverse=True)[1]
    answers = np.full((len(data["train"]), graders.max() + 1), np.nan)
    answers[data["image"], graders] = data["label"]
    return answers


def classifier(name: str, data: dict[str, np.ndarray], epochs: int, dropout: float = 0.5, l2: float = 0.0, **more):
    classes = int(data["classes"])
    settings = {"max_epochs": epochs, "batch_size": 64, "lr": 1e-3, "verbose": 0, "iterator_train__shuffle": True}
    settings |= {"optimizer": torch.optim.Adam, "optimizer__weight_decay": l2, **more}
    kind = {"CrowdLayer": CrowdLayerClassifier, "Annot-Mix": AnnotMixClassifier}[name]
    options = {"alpha": 1.0, "sample_embed_dim": 16, "n_hidden_layers": 1} if name == "Annot-Mix" else {}
    network = Network(data["train"].shape[1], classes, dropout)
    return kind(network, classes=np.arange(classes), neural_net_param_dict=settings, random_state=0, **options)
