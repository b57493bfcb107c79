"""Fusee beside its peers. `make bench` runs it; rows.py lists what is measured."""
