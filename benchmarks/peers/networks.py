"""scikit-activeml's classifiers over the network that whosaid uses on embeddings."""

import numpy as np
import torch
from skactiveml.classifier.multiannotator import AnnotMixClassifier, CrowdLayerClassifier


class Network(torch.nn.Module):
    def __init__(self, inputs: int, classes: int, dropouts: tuple[float, float]) -> None:
        super().__init__()
        layers = (
            torch.nn.Dropout(dropouts[0]),
            torch.nn.Linear(inputs, 128),
            torch.nn.ReLU(),
            torch.nn.Dropout(dropouts[1]),
        )
        self.shared, self.head = torch.nn.Sequential(*layers), torch.nn.Linear(128, classes)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        shared = self.shared(x)
        return self.head(shared), shared


def classifier(name: str, data: dict[str, np.ndarray], epochs: int, rate=1e-3, dropouts=(0.5, 0.5), l2=0.0):
    classes = int(data["classes"])
    settings = {"max_epochs": epochs, "batch_size": 64, "lr": rate, "verbose": 0, "iterator_train__shuffle": True}
    settings |= {"optimizer": torch.optim.Adam, "optimizer__weight_decay": l2}
    kind = {"CrowdLayer": CrowdLayerClassifier, "Annot-Mix": AnnotMixClassifier}[name]
    options = {"alpha": 1.0, "sample_embed_dim": 16, "n_hidden_layers": 1} if name == "Annot-Mix" else {}
    network = Network(data["train"].shape[1], classes, dropouts)
    return kind(network, classes=np.arange(classes), neural_net_param_dict=settings, random_state=0, **options)
