"""The loader from labels to columns, and the groups, splits and caches over those columns.

Data has three shapes, and flows one way:

1. `LabelSet` (`labels/`): one `LabelRow` for each labeled path. No sample has been read.
2. `SampleBatch` (`shards.py`): what a worker reads from a file. The store keeps these.
3. `Corpus` (`corpus_builder.py`): one array for each column. Later steps use row indices.
"""

from malsight.datasets.labels.label_set import DataOptions, LabelSet, load_label_set
from malsight.datasets.labels.row import LabelRow

__all__ = ["DataOptions", "LabelRow", "LabelSet", "load_label_set"]
