"""The everyday mode: a year of ordinary use, in which nothing is killed."""
