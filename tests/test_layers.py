"""Imports point down the layer list in docs/architecture.md, and the modules form no import cycle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import o2p

PACKAGE = Path(o2p.__file__).parent
LAYERS = (
    "__main__; cli; commands; estimators; experiments; pipelines; reporting; config; segmenter; serialization; "
    "datasets; engine; io; inference; proposals detection evaluation; descriptors; features pooling; learning; "
    "structures; jit; registry errors"
)
LAYER_INDEX = {name: index for index, layer in enumerate(LAYERS.split(";")) for name in layer.split()}
IO_LIBRARIES = {"hydra", "omegaconf", "h5py", "pathlib", "tqdm", "pandas"}


def list_imports(path):
    """Return the dotted names that the module at `path` imports, in any scope."""
    nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Import | ast.ImportFrom)]
    return [f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for node in nodes for alias in node.names]


IMPORTS = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): list_imports(path)
    for path in PACKAGE.rglob("*.py")
    if path.parent.name != "models" and path != PACKAGE / "__init__.py"
}


def get_layer_index(name):
    return LAYER_INDEX[name.split(".")[1]]


def test_imports_point_down_the_layers():
    upward_imports = [
        (module, name)
        for module, names in IMPORTS.items()
        for name in names
        if name.startswith("o2p.") and get_layer_index(name) < get_layer_index(module)
    ]
    assert not upward_imports


def test_array_layers_import_no_io_library():
    array_modules = [module for module in IMPORTS if get_layer_index(module) > LAYER_INDEX["io"]]
    assert not [
        (module, name) for module in array_modules for name in IMPORTS[module] if name.split(".")[0] in IO_LIBRARIES
    ]


def test_modules_form_no_import_cycle():
    dependencies = {
        module: {name if name in IMPORTS else name.rpartition(".")[0] for name in names}
        for module, names in IMPORTS.items()
    }
    assert set(TopologicalSorter(dependencies).static_order()) >= IMPORTS.keys()  # raises CycleError
