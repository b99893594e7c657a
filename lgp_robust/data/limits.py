"""The most that is read. Each limit is far above real data sets, and is checked before the work that it bounds."""

# Pillow's own bound, which it applies on reading a header.
MOST_PIXELS = 178_956_970
MOST_OBJECTS = 100_000
# One COCO file. That of COCO's own training set is a ninth of this.
MOST_ANNOTATION_BYTES = 4 << 30
# YAML, a list of images, or one image's labels.
MOST_TEXT_BYTES = 256 << 20
