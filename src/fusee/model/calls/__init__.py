"""A call's arguments and result: their types, their JSON, and the keys made from them."""
