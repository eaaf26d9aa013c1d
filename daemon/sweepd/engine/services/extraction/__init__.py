"""Turns an attempt's log and files into its metrics, in processes that can be killed."""

from sweepd.engine.services.extraction.pool import Extractor

__all__ = ["Extractor"]
