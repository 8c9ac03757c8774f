"""The registry of extensions: descriptors, pooling operators, proposal sources and dataset readers.

An extension is a decorated function or class outside o2p. It is registered when its module is imported: by the user,
by `load_extensions`, or through the entry-point group `o2p.extensions` of an installed package.
"""

import hashlib
import importlib.util
import inspect
import os
import pickle
import re
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, partial
from types import CellType, CodeType, ModuleType
from typing import Any, Literal

from o2p.errors import O2PError

type ExtensionKind = Literal["descriptor", "pooling", "proposals", "dataset"]

ENTRY_POINT_GROUP = "o2p.extensions"
_PICKLE_LOCK = threading.RLock()  # cloudpickle's set of by-value modules is global


@dataclass(frozen=True)
class Extension:
    """A registered function or class. The compared fields are its identity in cache keys.

    Pickling includes the code of `function`, unless it belongs to an installed package, and unpickling registers the
    extension, so a worker process needs neither the import nor the source file.
    """

    kind: ExtensionKind
    name: str
    version: str | None
    digest: str  # SHA-256 of the source file, the code, and the values that the code references
    function: Callable[..., Any] = field(compare=False, repr=False)
    options: dict[str, Any] = field(compare=False, repr=False)  # the decorator's other arguments; part of `digest`
    # Defined in a notebook or a REPL of this process, where its globals can be redefined after registration.
    is_interactive: bool = field(default=False, compare=False, repr=False)

    def to_finite_float32(self, array: Any, label: str) -> Any:
        """Return the NumPy `array`, an output named `label`, as float32. Raises `O2PError` unless it is finite."""
        if array.dtype.kind not in "biuf":
            raise O2PError(f"{self.kind} {self.name!r} returned {label} of dtype {array.dtype}, expected real numbers")
        import numpy as np

        with np.errstate(over="ignore"):
            converted = array.astype(np.float32)
        if invalid_count := np.count_nonzero(~np.isfinite(converted)):
            raise O2PError(
                f"{self.kind} {self.name!r} returned {invalid_count} NaN or infinite {label}, expected finite float32"
            )
        return converted

    def __reduce__(self) -> tuple[Callable[..., Extension], tuple[Any, ...]]:
        identity = self.kind, self.name, self.version, self.digest
        return _restore_extension, (identity, _serialize_function(self.function, self.options))


_EXTENSIONS: dict[tuple[ExtensionKind, str], Extension] = {}


def register_descriptor[F: Callable[..., Any]](name: str, *, dims: int, version: str | None = None) -> Callable[[F], F]:
    """Return a decorator that registers a local descriptor for `features.descriptors`.

    The function maps an (H, W, 3) RGB uint8 image to `(values, positions)`: (n, `dims`) floats, and (n, 2) integer
    (row, column) pixels. An optional third array gives each descriptor's (n,) scale in pixels, 1 by default. The values
    are enriched with colour and geometry, pooled over each region, and fused as one block after the built-in ones.
    Change `version` to invalidate cached results when something outside the function's source file changes.
    """
    if not isinstance(dims, int) or dims < 1:
        raise O2PError(f"descriptor {name!r}: dims must be an integer >= 1, got {dims!r}")
    return _make_decorator("descriptor", name, version, dims=dims)


def register_pooling[F: Callable[..., Any]](
    name: str,
    *,
    inputs: Literal["moments", "samples"] = "moments",
    dims: Callable[[int], int] | None = None,
    version: str | None = None,
) -> Callable[[F], F]:
    """Return a decorator that registers a pooling operator for `features.pooling`.

    With `inputs="moments"`, the function maps (regions, d, d) float32 means of x x^T, which are computed from cached
    superpixel sums, to (regions, d, d) symmetric matrices, whose upper triangles are kept, or to (regions, k) vectors.
    With `inputs="samples"`, it maps one region's (n, d) float32 local descriptors to a (d, d) symmetric matrix or a
    (k,) vector. `dims` maps d to k, and defaults to d (d + 1) / 2. A region with n < 2 gets zeros without a call.
    The function may be called from several threads. `version` is as in `register_descriptor`.
    """
    if inputs not in ("moments", "samples"):
        raise O2PError(f"pooling {name!r}: inputs must be 'moments' or 'samples', got {inputs!r}")
    if dims is not None and not callable(dims):
        raise O2PError(f"pooling {name!r}: dims must be a function of the input length, like lambda d: d, got {dims!r}")
    return _make_decorator("pooling", name, version, inputs=inputs, dims=dims)


def register_proposals[F: Callable[..., Any]](name: str, *, version: str | None = None) -> Callable[[F], F]:
    """Return a decorator that registers a proposal source as `name`. `version` is part of its cache key."""
    return _make_decorator("proposals", name, version)


def register_dataset[F: Callable[..., Any]](name: str, *, version: str | None = None) -> Callable[[F], F]:
    """Return a decorator that registers a dataset reader as `name`. `version` is part of its cache key."""
    return _make_decorator("dataset", name, version)


def get_extension(kind: ExtensionKind, name: str, builtin_names: Collection[str] = ()) -> Extension:
    """Return the extension of this `kind` and `name`. Installed entry points are loaded only if it is unregistered.

    `name` is never imported. Raises `O2PError`, which lists `builtin_names` and the registered names, if it is missing.
    """
    if (kind, name) not in _EXTENSIONS:
        _load_entry_points()
    if (kind, name) not in _EXTENSIONS:
        available_names = ", ".join([*builtin_names, *list_extension_names(kind)]) or "(none)"
        raise O2PError(
            f"{kind} {name!r} is not registered; choose from {available_names}, "
            f"or load or install the extension that calls o2p.register_{kind}({name!r})"
        )
    extension = _EXTENSIONS[kind, name]
    if extension.is_interactive:
        extension = _EXTENSIONS[kind, name] = replace(
            extension, digest=_compute_digest(extension.function, extension.options)
        )
    return extension


def resolve_extension(kind: ExtensionKind, name: str, builtin_names: Collection[str]) -> Extension | None:
    """Return None if `name` is in `builtin_names`, else `get_extension`. Raises `O2PError` if it names both."""
    if name not in builtin_names:
        return get_extension(kind, name, builtin_names)
    if (kind, name) in _EXTENSIONS:
        raise O2PError(f"{kind} {name!r} is built in and also registered by an extension; rename the extension")
    return None


def list_extension_names(kind: ExtensionKind) -> list[str]:
    """Return the sorted names registered for `kind`, without loading entry points."""
    return sorted(name for registered_kind, name in _EXTENSIONS if registered_kind == kind)


def load_extensions(sources: Iterable[str | os.PathLike[str]]) -> None:
    """Import each of `sources`, a module name or the path of a .py file, once, so that its decorators run.

    This executes the sources: pass only what the user gave, never a value read from a model file.
    """
    for source in (os.fspath(item) for item in sources):
        try:
            if source.endswith(".py"):
                _import_file(source)
            else:
                importlib.import_module(source)
        except O2PError:
            raise
        except Exception as error:
            raise O2PError(
                f"extension {source}: import failed ({type(error).__name__}: {error}); "
                "expected an importable module name or the path of a .py file"
            ) from error


def _import_file(path: str) -> None:
    path = os.path.realpath(path)
    # A file that the user has also imported by name must not register its extensions twice.
    if any(_get_source_path(_get_module(extension.function)) == path for extension in _EXTENSIONS.values()):
        return
    module_name = f"o2p_extension_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    if module_name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec
    assert spec.loader
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    registered_before = dict(_EXTENSIONS)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[module_name]
        for key in _EXTENSIONS.keys() - registered_before.keys():
            del _EXTENSIONS[key]
        raise


@cache
def _load_entry_points() -> None:
    from importlib.metadata import entry_points

    load_extensions(entry_point.module for entry_point in entry_points(group=ENTRY_POINT_GROUP))


def _make_decorator[F: Callable[..., Any]](
    kind: ExtensionKind, name: str, version: str | None, **options: Any
) -> Callable[[F], F]:
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name, re.ASCII):
        raise O2PError(f"register_{kind}: name must be a string of letters, digits and underscores, got {name!r}")

    def register_function(function: F) -> F:
        module, previous = _get_module(function), _EXTENSIONS.get((kind, name))
        previous_module = _get_module(previous.function) if previous else None
        path, previous_path = _get_source_path(module), _get_source_path(previous_module)
        if path and previous_path and path != previous_path:
            raise O2PError(f"{kind} {name!r} is registered by both {previous_path} and {path}; rename one")
        digest = _compute_digest(function, options)
        _EXTENSIONS[kind, name] = Extension(kind, name, version, digest, function, options, is_interactive=not path)
        return function

    return register_function


def _get_module_name(function: Any) -> str:
    return _get_module_name(function.func) if isinstance(function, partial) else getattr(function, "__module__", "")


def _get_module(function: Any) -> ModuleType | None:
    return sys.modules.get(_get_module_name(function))


def _get_source_path(module: ModuleType | None) -> str | None:
    path = getattr(module, "__file__", None)
    return os.path.realpath(path) if path and os.path.isfile(path) else None  # noqa: PTH113


def _is_installed(module: ModuleType) -> bool:
    import sysconfig

    path = _get_source_path(module) or ""
    library_directories = (os.path.realpath(sysconfig.get_path(name)) for name in ("purelib", "platlib", "stdlib"))
    return any(path.startswith(directory + os.sep) for directory in library_directories)


def _compute_digest(function: Callable[..., Any], options: dict[str, Any]) -> str:
    module, digest = _get_module(function), hashlib.sha256()
    if path := _get_source_path(module):
        with open(path, "rb") as file:  # noqa: PTH123
            digest.update(file.read())
    for token in _iterate_tokens((function, options), _get_module_name(function), {}):
        digest.update(repr(token).encode())
    return digest.hexdigest()


def _iterate_tokens(value: Any, module_name: str, visited: dict[int, Any]) -> Iterator[Any]:
    """Yield process-independent tokens for `value`, recursing into the code and objects of the module `module_name`."""
    if value is None or isinstance(value, str | bytes | int | float | complex | os.PathLike):
        yield value
        return
    if hasattr(value, "dtype") and hasattr(value, "tobytes") and not isinstance(value, type | ModuleType):
        yield str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
        return
    if id(value) in visited:
        yield list(visited).index(id(value))
        return
    if not isinstance(value, tuple | frozenset):  # whether equal constants share an id depends on the compiler
        visited[id(value)] = value  # the reference prevents reuse of the id
    is_local = getattr(value, "__module__", None) == module_name
    children: Iterable[Any]
    if isinstance(value, list | tuple):
        children = [len(value), *value]
    elif isinstance(value, set | frozenset):
        children = sorted(value, key=repr)
    elif isinstance(value, dict):
        children = value.items()
    elif isinstance(value, partial):
        children = value.func, value.args, value.keywords
    elif isinstance(value, CodeType):
        children = value.co_code, value.co_names, value.co_consts
    elif inspect.isfunction(value) and is_local:
        variables = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
        global_values = [value.__globals__.get(name) for name in _iterate_code_names(value.__code__)]
        children = value.__code__, value.__defaults__, value.__kwdefaults__, variables, global_values
    elif is_local and hasattr(value, "__wrapped__"):
        children = [value.__wrapped__]
    elif is_local:
        children = type(value), getattr(value, "__bases__", ()), dict(getattr(value, "__dict__", {}))
    else:
        children = [str(getattr(value, "__name__", type(value).__name__))]
    for child in children:
        yield from _iterate_tokens(child, module_name, visited)


def _iterate_code_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code_names(constant)


def _serialize_function(function: Callable[..., Any], options: dict[str, Any]) -> bytes:
    """Pickle `(function, options)`, with the function's whole package by value unless it is installed."""
    import cloudpickle

    module = _get_module(function)
    package = sys.modules.get(module.__name__.partition(".")[0]) if module and not _is_installed(module) else None
    with _PICKLE_LOCK, ExitStack() as stack:
        if package and package.__name__ not in {"o2p", *cloudpickle.list_registry_pickle_by_value()}:
            cloudpickle.register_pickle_by_value(package)
            stack.callback(cloudpickle.unregister_pickle_by_value, package)
        return bytes(cloudpickle.dumps((function, options)))


def _restore_extension(identity: tuple[ExtensionKind, str, str | None, str], payload: bytes) -> Extension:
    kind, name, version, digest = identity
    extension = _EXTENSIONS.get((kind, name))
    if not extension or (extension.version, extension.digest) != (version, digest):
        extension = _EXTENSIONS[kind, name] = Extension(*identity, *pickle.loads(payload))
    return extension
