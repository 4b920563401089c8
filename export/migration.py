"""The graphs that convert another encoder's features and speaker embeddings, and their entry in a manifest."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count, product
from string import ascii_lowercase
from typing import NamedTuple

from edge_sdk.model import Manifest
from edge_sdk.model.head import HEAD_FILE
from edge_sdk.model.manifest import MigrationEntry
from edge_sdk.model.projection import PROJECTION_FILE
from edge_sdk.types import Floats
from export.graph import add_constant, add_input, add_int8_matmul, add_output, create_graph, serialize_graph


class LinearMap(NamedTuple):
    """The low-rank affine map `(x - mean) @ down @ up + bias`."""

    mean: Floats
    down: Floats
    up: Floats
    bias: Floats


class IdentityMap(NamedTuple):
    """The map between two encoders that share an output of this width."""

    width: int


type VectorMap = LinearMap | IdentityMap


def build_map_graph(vector_map: VectorMap, *, normalize: bool = False) -> bytes:
    """Return a graph from `source` to `target`. With `normalize`, each row of `target` has unit length."""
    graph = create_graph("migration")
    op = graph.op
    if isinstance(vector_map, IdentityMap):
        rows, width = add_input(graph, "source", ["rows", vector_map.width]), vector_map.width
    else:
        mean, down, up, bias = vector_map
        # Each input has its own scale, because features differ in magnitude by more than int8 can span.
        scales = abs(down).max(axis=1).clip(min=1e-30)
        centered = op.Sub(add_input(graph, "source", ["rows", len(mean)]), add_constant(graph, mean))
        latent = add_int8_matmul(graph, op.Mul(centered, add_constant(graph, scales)), down / scales[:, None])
        rows, width = op.Add(add_int8_matmul(graph, latent, up), add_constant(graph, bias)), len(bias)
    if normalize:
        rows = op.Div(rows, op.Max(op.ReduceL2(rows, [1]), 1e-12))
    add_output(graph, "target", rows, ["rows", width])
    return serialize_graph(graph)


def add_migration(
    manifest: Manifest,
    files: Mapping[str, bytes],
    source_encoder_id: str,
    *,
    feature_map: VectorMap,
    speaker_map: VectorMap | None = None,
    source: tuple[Manifest, Mapping[str, bytes]] | None = None,
) -> tuple[Manifest, dict[str, bytes]]:
    """Return a copy of a model or bundle with a migration from `source_encoder_id`, replacing any existing one.

    `source` is a device model of that encoder, whose projection and base head are to be included. All ids are kept,
    and identical graphs are stored once.
    """
    new_files = dict(files)

    def add_file(graph: bytes) -> str:
        names = (f"migration_{''.join(tag)}.onnx" for n in count(1) for tag in product(ascii_lowercase, repeat=n))
        return next(name for name in names if new_files.setdefault(name, graph) == graph)

    entry = MigrationEntry(
        feature_map=add_file(build_map_graph(feature_map)),
        speaker_map=add_file(build_map_graph(speaker_map, normalize=True)) if speaker_map else "",
    )
    if source:
        source_manifest, source_files = source
        entry = replace(
            entry,
            projection=add_file(source_files[PROJECTION_FILE]),
            head=add_file(source_files[HEAD_FILE]),
            space_id=source_manifest.space_id,
            bundle_id=source_manifest.bundle_id,
        )
    updated = replace(manifest, migrations={**manifest.migrations, source_encoder_id: entry})
    for name in manifest.migration_file_names - updated.migration_file_names:
        del new_files[name]
    return updated.with_checksums(new_files), new_files
