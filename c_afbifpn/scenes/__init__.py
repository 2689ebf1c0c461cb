"""Pixels and places: rasters, Sentinel-1 products, bands, units, scaling and georeferencing."""
