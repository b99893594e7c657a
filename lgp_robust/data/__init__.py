"""COCO, DOTA, YOLO and unlabelled data. ``datamodule`` is imported apart, as Lightning is slow to load."""

from lgp_robust.data.dataset import Dataset, Record
from lgp_robust.data.folder import demo_dataset
from lgp_robust.data.images import read_image
from lgp_robust.data.naming import output_names
from lgp_robust.data.reading import read_dataset

__all__ = ["Dataset", "Record", "demo_dataset", "output_names", "read_dataset", "read_image"]
