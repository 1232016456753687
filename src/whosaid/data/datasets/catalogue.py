"""The data sets that can be fetched, where they come from and whom they are owed to."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from whosaid.data.datasets.cifar10h import prepare_cifar10h
from whosaid.data.datasets.download import Archive
from whosaid.data.datasets.labelme import prepare_labelme
from whosaid.data.datasets.project import Project


@dataclass(frozen=True)
class PublicSet:
    summary: str
    credit: str
    licence: str
    archives: tuple[Archive, ...]
    prepare: Callable[[list[Path]], Project]  # from the archives' files, in that order


CATALOGUE = {
    "labelme": PublicSet(
        "8 scene classes; 1,000 training pictures with 2,547 grades by 59 crowd workers",
        "Rodrigues and Pereira, AAAI 2018; pictures by Oliva and Torralba, IJCV 2001",
        "none stated",
        (Archive("http://fprodrigues.com/deep_LabelMe.tar.gz", None),),
        prepare_labelme,
    ),
    "cifar10h": PublicSet(
        "CIFAR-10's 10,000 test pictures with 514,200 timed grades; its other 50,000 are the test set",
        "Peterson, Battleday, Griffiths and Russakovsky, ICCV 2019; pictures by Krizhevsky, 2009",
        "CC BY-NC-SA 4.0 (no commercial use)",
        (
            Archive(
                "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
                "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
            ),
            Archive(
                "https://github.com/jcpeterson/cifar-10h/raw/389f22d9d300ec71a4c44735d46f550c94b957ab/data/cifar10h-raw.zip",
                "4b0283f9b2ae72a616eeb4a2a38474cc2a238eb041bfb8df5ead3a8a47f35aa3",
            ),
        ),
        prepare_cifar10h,
    ),
}
