"""Makes a forked worker like a process that has imported the app itself.

An import may make things that each process should have for itself: random generators that the
system has seeded, and handlers that clean up at exit.
"""

import atexit
import contextlib
import gc
import random
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from fusee.worker.runners.spawned_work import is_library


class Inherited:
    def __init__(self) -> None:
        self.fork_hazard = ""
        self._generators = weakref.WeakSet[random.Random]()
        self._entropy: set[int] = set()  # NumPy keeps the number that seeded each generator.
        self._numpy_generators: list[Any] = []

    @contextlib.contextmanager
    def watching_import(self) -> Iterator[None]:
        """A generator that the app has given a seed keeps it, as it would in any process."""
        seed, urandom, register = random.Random.seed, vars(random)["_urandom"], atexit.register

        def note_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            if a is None:
                self._generators.add(generator)
            else:
                self._generators.discard(generator)
            seed(generator, a, version)

        def note_entropy(size: int) -> bytes:
            data: bytes = urandom(size)
            self._entropy.add(int.from_bytes(data))
            return data

        def note_handler(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            # It may remove what the import has made, which all forked workers would share.
            if not is_library(sys._getframe(1)):
                self.fork_hazard = "importing the app registered an exit handler"
            return register(function, *args, **kwargs)

        with (
            _replaced(random.Random, "seed", note_seed),
            _replaced(random, "_urandom", note_entropy),
            _replaced(atexit, "register", note_handler),
        ):
            yield
        self._find_numpy_generators()

    def _find_numpy_generators(self) -> None:
        if (numpy_random := sys.modules.get("numpy.random")) is None:
            return
        for found in gc.get_objects():
            # `isinstance` would make a lazy object load itself.
            if issubclass(type(found), numpy_random.BitGenerator):
                entropy = getattr(found._seed_seq, "entropy", None)
                if isinstance(entropy, int) and entropy in self._entropy:
                    self._numpy_generators.append(found)

    def after_fork(self) -> None:
        """Python itself seeds the generator behind the functions of `random` again."""
        for generator in self._generators:
            generator.seed()
        for bits in self._numpy_generators:
            bits.state = type(bits)().state
        # The first worker to exit would remove a TemporaryDirectory that the others still use.
        for finalizer in list(vars(weakref.finalize)["_registry"]):
            finalizer.atexit = False


@contextlib.contextmanager
def _replaced(holder: object, name: str, replacement: object) -> Iterator[None]:
    original = getattr(holder, name)
    setattr(holder, name, replacement)
    try:
        yield
    finally:
        if getattr(holder, name) is replacement:  # A library may have wrapped it in turn.
            setattr(holder, name, original)
