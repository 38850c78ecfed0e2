"""Tools on AnnData objects, with scanpy's conventions."""

from fastlle.tl.embedding import lle
from fastlle.tl.reference_mapping import ingest

__all__ = ["ingest", "lle"]
