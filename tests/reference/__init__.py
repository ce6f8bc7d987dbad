"""Slow, literal float64 forms of the published methods: the oracle for the compiled ones.

Nothing here imports fuzzyseg. Every entry of REFERENCES is

    f(x, valid, centers, *, m, window, iterations, **params) -> (centers, u)

x is (channel, *spatial) on 0..255 with two or three spatial axes, valid is (*spatial) bool, and centers is
(c, channel) in x's units. Exactly `iterations` iterations run, each a membership update and then a centre
update. The last centres come back unsorted, with u (c, *spatial) from one more membership update and any
output filter, zero where masked. A method that has no window ignores `window`. OBJECTIVES then holds J after each
membership update.

The two watershed methods also take `regions`. RELIEFS holds `relief(x, valid, **params)` for each: the image
whose watershed gives those regions.
"""

from tests.reference import (
    bias_field,
    classical,
    grey_weighting,
    guided,
    kernels,
    local_information,
    morphology,
    unequal_classes,
    watershed,
)
from tests.reference.colony import ant_colony
from tests.reference.notation import OBJECTIVES

__all__ = ["OBJECTIVES", "REFERENCES", "RELIEFS", "ant_colony"]

REFERENCES = {
    "fcm": classical.fcm,
    "fcm-s": classical.fcm_s,
    "fcm-s1": classical.fcm_s1,
    "fcm-s2": classical.fcm_s2,
    "enfcm": classical.enfcm,
    "fgfcm": classical.fgfcm,
    "wfcm": classical.wfcm,
    "ndfcm": classical.ndfcm,
    "sfcm": classical.sfcm,
    "agwfcm": grey_weighting.agwfcm,
    "agwkfcm": grey_weighting.agwkfcm,
    "agwrfcm": grey_weighting.agwrfcm,
    "kfcm": kernels.kfcm,
    "kfcm-s1": kernels.kfcm_s1,
    "kfcm-s2": kernels.kfcm_s2,
    "kgfcm-s1": kernels.kgfcm_s1,
    "flicm": local_information.flicm,
    "kflicm": local_information.kflicm,
    "kwflicm": local_information.kwflicm,
    "flicm-lw": local_information.flicm_lw,
    "kwflicm-lw": local_information.kwflicm_lw,
    "wipfcm": unequal_classes.wipfcm,
    "icdfcm": unequal_classes.icdfcm,
    "csifcm": unequal_classes.csifcm,
    "fcm-gf": guided.fcm_gf,
    "gf-kfcm": guided.gf_kfcm,
    "gf-kfcm-s1": guided.gf_kfcm_s1,
    "gf-kfcm-s2": guided.gf_kfcm_s2,
    "gf-kflicm": guided.gf_kflicm,
    "gf-kwflicm": guided.gf_kwflicm,
    "frfcm": morphology.frfcm,
    "aco-watershed": watershed.aco_watershed,
    "sffcm": watershed.sffcm,
    "bcfcm": bias_field.bcfcm,
    "mico": bias_field.mico,
}

RELIEFS = {"aco-watershed": watershed.aco_relief, "sffcm": watershed.sffcm_relief}
