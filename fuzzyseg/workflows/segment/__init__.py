"""Segment one file and write its outputs, in memory or in chunks; and fit one model to many files."""

from fuzzyseg.workflows.segment.job import SegmentJob
from fuzzyseg.workflows.segment.loaded import LoadedInput, segment_loaded
from fuzzyseg.workflows.segment.pooled import PoolJob, read_model, save_pooled_model
from fuzzyseg.workflows.segment.single import is_oversize_array, segment_file

__all__ = [
    "LoadedInput",
    "PoolJob",
    "SegmentJob",
    "is_oversize_array",
    "read_model",
    "save_pooled_model",
    "segment_file",
    "segment_loaded",
]
