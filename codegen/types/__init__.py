"""The built-in weight types. Every declaration in this package's modules is one."""

import importlib
import pkgutil

from codegen.declaration import Declaration

_MODULES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
DECLARATIONS = sorted(
    (value for module in _MODULES for value in vars(module).values() if isinstance(value, Declaration)),
    key=lambda declared: declared.id,
)
