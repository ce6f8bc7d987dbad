from fuzzyseg.methods.fcm import Levels
from fuzzyseg.methods.method import Method

METHODS = [
    Method("fcm", Levels, "", "", "", window=None, fits_on_sample=True),
    Method("agwrfcm", Levels, "", "", "", fits_on_sample=True),
]
