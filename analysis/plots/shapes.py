"""Reads the polygons of a map from GeoJSON, and finds which belongs to each area."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib.path
import numpy as np
import pandas as pd

from latentzoo.gp.support.data import matching_places
from latentzoo.gp.support.validation import listed


class Shapes:
    def __init__(self, shapes: Any, key: str | None = None) -> None:
        """`key` is the property that holds the labels. By default, the one that has them all."""
        if isinstance(shapes, str | Path):
            try:
                shapes = json.loads(Path(shapes).read_bytes())
            except ValueError as error:
                raise ValueError(f"{shapes} is not GeoJSON: {error}") from None
        collection = getattr(shapes, "__geo_interface__", shapes)
        try:
            features = collection["features"]
            self.outlines = [_outline(each["geometry"]) for each in features]
            named = [
                {"id": each.get("id")} | dict(each.get("properties") or {}) for each in features
            ]
        except (TypeError, KeyError, IndexError, AttributeError, ValueError):
            raise ValueError(
                "shapes must be a GeoJSON FeatureCollection of polygons and multipolygons"
            ) from None
        self.properties = pd.DataFrame(named, dtype=object).map(
            lambda cell: cell if np.isscalar(cell) else None
        )
        if key is not None and key not in self.properties:
            raise ValueError(
                f"the shapes have no property {key!r}: they have {listed(self.properties.columns)}"
            )
        self.properties = self.properties if key is None else self.properties[[key]]

    def areas(self, term: str, labels: pd.Index) -> np.ndarray:
        """For each shape, its place among the labels, or -1."""
        places = {key: matching_places(labels, column) for key, column in self.properties.items()}
        absent = {key: np.setdiff1d(np.arange(len(labels)), each) for key, each in places.items()}
        if not (whole := [key for key in places if not absent[key].size]):
            best = min(absent, key=lambda key: absent[key].size, default=None)
            fault = (
                f"{best!r} comes nearest, but lacks {listed(labels[absent[best]])}"
                if best
                else "there are none"
            )
            raise ValueError(
                f"no property of the shapes holds every label of term {term!r}: {fault}"
            )
        if any(not np.array_equal(places[key], places[whole[0]]) for key in whole):
            raise ValueError(
                f"the shapes' properties {listed(whole)} hold the labels of term {term!r}, but "
                "for other shapes: name the right one as shape_key"
            )
        return places[whole[0]]


def _outline(geometry: Mapping[str, Any]) -> matplotlib.path.Path:
    """A hole must wind against the ring around it, which not every file ensures."""
    polygons = {"Polygon": [geometry["coordinates"]], "MultiPolygon": geometry["coordinates"]}
    rings = []
    for polygon in polygons[geometry["type"]]:
        for number, ring in enumerate(polygon):
            x, y = (points := np.array(ring, float)[:, :2]).T
            anticlockwise = x @ np.roll(y, -1) > y @ np.roll(x, -1)
            points = points if anticlockwise == (number == 0) else points[::-1]
            rings.append(matplotlib.path.Path(np.vstack([points, points[:1]]), closed=True))
    return matplotlib.path.Path.make_compound_path(*rings)
