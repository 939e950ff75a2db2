"""Samples, replicates and areas on a Dask cluster."""
