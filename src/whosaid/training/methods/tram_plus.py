"""TRAM++ (Ortiz-Jimenez et al., 2023): a wide tower and a random code for each grade let q memorise the noise."""

from whosaid.training.methods.tram import Tram


class TramPlus(Tram):
    random_code = True
    widening = 4
