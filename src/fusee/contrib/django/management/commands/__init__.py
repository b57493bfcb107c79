"""`manage.py fusee`."""
