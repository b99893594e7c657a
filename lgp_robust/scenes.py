"""Which scene an image is a tile of."""

import re

# How DOTA's and mmrotate's splitters name a tile: SCENE__SIZE__X___Y.
_TILE = re.compile(r"(.+?)__[\d.]+__\d+___\d+")


def scene_of(name: str) -> str:
    """The image's own name, unless it is a tile. Tiles of one scene overlap, so they are not independent."""
    return found[1] if (found := _TILE.match(name)) else name
